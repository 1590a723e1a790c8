"""`guardbit diagnose`."""

import argparse
import sys
from pathlib import Path

import torch

import guardbit
from guardbit import _callables, _native
from guardbit._diagnosis.gguf import diagnose_gguf
from guardbit._diagnosis.ops import References
from guardbit._diagnosis.report import Diagnosis, printable
from guardbit._diagnosis.script import diagnose_script
from guardbit._diagnosis.watching import Setup

_USAGE_STATUS = 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "guardbit diagnose",
        description="Finds the call that spoils a script, a transformers model or a GGUF model.",
        epilog="Exit status: 0 clean; 1 a kernel or a precision is to blame; 2 could not tell.",
    )
    add = parser.add_argument
    add("--model", help="The name or folder of a model that generates text")
    add("--dtype", help="The model is cast to this, whole (default: as it was saved)")
    add("--prompt", help="The model's input, as it is")
    add("--new-tokens", type=int, default=8, help="How many to generate (default 8)")
    add("--device", help="For --model (default: cpu), or a GGUF file (default: ggml:CPU)")
    add("--out", type=Path, default="reports/latest", help="Folder for the page and the bundle")
    add("script", nargs="?", type=Path, help="A Python file, which is run once, or a GGUF file")
    add("arguments", nargs=argparse.REMAINDER, help="The script's own")
    return parser


def _diagnose_model(options: argparse.Namespace) -> Diagnosis:
    import transformers

    device = options.device or "cpu"
    dtype = getattr(torch, _native.dtype_name(options.dtype)) if options.dtype else None
    config = transformers.AutoConfig.from_pretrained(options.model)
    kind = "Seq2SeqLM" if config.is_encoder_decoder else "CausalLM"
    loader = getattr(transformers, f"AutoModelFor{kind}")
    # Left to itself, the loader would keep some modules in float32.
    model = loader.from_pretrained(options.model, dtype=dtype or "auto").to(device, dtype)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    prompt = tokenizer(options.prompt, return_tensors="pt", return_token_type_ids=False)
    inputs = dict(prompt.to(device), max_new_tokens=options.new_tokens, do_sample=False)
    return guardbit.diagnose(model.generate, inputs=inputs, out=options.out)


def _parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """What follows a script is the script's, but what follows a GGUF file is the command's."""
    options = parser.parse_args()
    if options.script and options.script.suffix.lower() == ".gguf":
        options = parser.parse_args([*options.arguments, "--model", str(options.script)], options)
    options.is_gguf = Path(options.model or "").suffix.lower() == ".gguf"
    if options.is_gguf:
        options.device = options.device or "ggml:CPU"
        if options.dtype or not options.device.lower().startswith("ggml:"):
            parser.error("a GGUF file takes no --dtype, and a device such as ggml:CPU")
        if not Path(options.model).is_file():
            parser.error(f"there is no file {options.model}")
    return options


def main() -> int:
    """Prints the report."""
    parser = _parser()
    options = _parse(parser)
    if (options.script is None) == (options.model is None):
        parser.error("give either a script or --model")
    if options.model and (not options.prompt or options.new_tokens < 1):
        parser.error("a model needs a --prompt, and --new-tokens of at least 1")
    if options.script and (options.dtype or options.prompt):
        parser.error("--dtype and --prompt are for --model; a script sets its own")
    if options.script and not options.script.is_file():
        parser.error(f"there is no file {options.script}")
    try:
        if options.script:
            setup = Setup(References({}), options.out.absolute())
            diagnosis = diagnose_script(options.script, options.arguments, setup)
        elif options.is_gguf:
            given = (options.device, options.prompt, options.new_tokens, options.out)
            diagnosis = diagnose_gguf(Path(options.model), *given)
        else:
            diagnosis = _diagnose_model(options)
    except Exception as error:
        print(printable(f"guardbit: {_callables.describe(error)}"), file=sys.stderr)
        return _USAGE_STATUS
    print(diagnosis)
    return 1 if diagnosis.culprit else 0 if diagnosis.passed else _USAGE_STATUS


if __name__ == "__main__":
    sys.exit(main())
