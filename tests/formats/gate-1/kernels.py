def attention(q, k, v):
    scores = q.double() @ k.double().mT / q.size(-1) ** 0.5
    return (scores.softmax(-1) @ v.double()).to(q.dtype)
