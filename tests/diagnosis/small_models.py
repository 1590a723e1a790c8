import torch
import torch.nn.functional as F
from torch import nn


class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(1 + torch.randn(width) / 4)

    def forward(self, x):
        wide = x.float()
        scaled = wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
        return scaled.to(self.weight.dtype) * self.weight


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.qkv, self.out = nn.Linear(width, 2 * width), nn.Linear(width, width, bias=False)

    def forward(self, x, cache):
        query, key, value = self.qkv(x).unflatten(-1, (8, -1)).transpose(1, 2).split([4, 2, 2], 1)
        is_first = cache is None or self not in cache.held
        if not is_first:
            key, value = (
                torch.cat(pair, 2) for pair in zip(cache.held[self], (key, value), strict=True)
            )
        if cache is not None:
            cache.held[self] = key, value
        if torch.__version__ < "2.9":  # Its fused attention for the CPU takes no groups.
            key, value = (x.repeat_interleave(query.size(1) // x.size(1), 1) for x in (key, value))
        mixed = F.scaled_dot_product_attention(
            query, key, value, is_causal=is_first, enable_gqa=True
        )
        return self.out(mixed.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width, bias=False)

    def forward(self, x):
        return self.down(F.gelu(self.up(x)))


class Layer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm1, self.attention = Norm(width), Attention(width)
        self.norm2, self.mlp = Norm(width), Mlp(width)

    def forward(self, x, cache=None):
        x = x + self.attention(self.norm1(x), cache)
        return x + self.mlp(self.norm2(x))


class Cache:
    def __init__(self):
        self.held = {}


class Decoder(nn.Module):
    def __init__(self, width=128, layers=2):
        super().__init__()
        self.embed = nn.Embedding(300, width)
        self.layers = nn.ModuleList(Layer(width) for _ in range(layers))
        self.norm, self.head = Norm(width), nn.Linear(width, 300)

    def forward(self, tokens, cache=None):
        x = self.embed(tokens)
        for layer in self.layers:
            x = layer(x, cache)
        return self.head(self.norm(x))

    @torch.no_grad()
    def generate(self, tokens, count=4, samples=False):
        cache, new = Cache(), tokens
        for _ in range(count):
            logits = self(new, cache)[:, -1]
            new = logits.float().softmax(-1).multinomial(1) if samples else logits.argmax(-1, True)
            tokens = torch.cat([tokens, new], 1)
        return tokens


def decoder(dtype=torch.bfloat16, **sizes):
    torch.manual_seed(0)
    return Decoder(**sizes).to(dtype)


def tokens(count=40):
    return torch.randint(300, (1, count), generator=torch.Generator().manual_seed(1))


def convnet():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 24, 3), nn.BatchNorm2d(24), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(24, 32, 3, groups=2), nn.Dropout(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(32, 10)).bfloat16(), torch.randn(
        4, 3, 26, 26
    ).bfloat16()


def overflowing(dtype=torch.float16):
    model = decoder(torch.float16, layers=3)
    with torch.no_grad():
        model.layers[1].mlp.up.weight[5] *= 300
        model.layers[1].mlp.down.weight[7, 5] = 900
    return model.to(dtype)


def assert_all_judged(report):
    assert report.passed and report.culprit is None and report.unjudged == {}, report
    assert report.distance is not None, report
