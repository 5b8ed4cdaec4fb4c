"""Scores sentences with distilgpt2, fed by a prefetch stream, and writes a trace of it all.

    pip install torch transformers
    python examples/profile_gpt2.py --trace gpt2.json
    gpuevent summary gpt2.json

The first run downloads the model (350 MB) from Hugging Face.
"""

import argparse
import math

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import gpuevent as ge
from gpuevent.profiler import mark, profile, span

MODEL = "distilbert/distilgpt2"
BATCHES = [
    ["The train left the station a few minutes late.", "Late minutes few a station the left."],
    ["She opened the window to let the fresh air in.", "In air fresh the let to window the."],
    ["We will meet again at the end of the week.", "Week the of end the at again meet."],
    ["He made a cup of tea and sat down to read.", "Read to down sat and tea of cup."],
]


def load(device):
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(MODEL).to(device).eval()
    # This gives each layer a span without touching the model's code.
    for index, layer in enumerate(model.transformer.h):
        layer.forward = span("layer", index=index)(layer.forward)
    return tokenizer, model


def prefetched(tokenizer, batches):
    """Yields each batch as tensors, while the stream prepares the next."""
    stream = ge.Stream("cpu")

    def tokenize(texts):
        return tokenizer(texts, padding=True, return_tensors="pt")

    def queue(texts):
        return stream.submit(tokenize, texts), stream.record_event()

    ahead = queue(batches[0])
    for following in [*batches[1:], None]:
        tokens, ready = ahead
        with span("next batch"):
            ready.synchronize()
        ahead = following and queue(following)
        yield tokens.result()


@torch.inference_mode()
def perplexities(tokenizer, model, batches):
    scores = []
    for step, tokens in enumerate(prefetched(tokenizer, batches)):
        with span("step", step=step):
            with span("copy"):
                tokens = tokens.to(model.device)
            with span("forward", tokens=tokens.input_ids):
                logits = model(**tokens).logits[:, :-1]
            with span("score"):
                targets, counted = tokens.input_ids[:, 1:], tokens.attention_mask[:, 1:]
                losses = -logits.log_softmax(-1).gather(-1, targets[..., None])[..., 0]
                scores += ((losses * counted).sum(1) / counted.sum(1)).tolist()
    return [math.exp(score) for score in scores]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trace", default="gpt2.json", help="the file to write")
    parser.add_argument("--torch-ops", action="store_true", help="a span for each operation too")
    args = parser.parse_args()

    accelerator = torch.accelerator.current_accelerator(check_available=True)
    device = str(accelerator or "cpu")
    ge.set_device(device)
    tokenizer, model = load(device)
    with profile(trace=args.trace, torch_ops=args.torch_ops):
        mark("model loaded", model=MODEL)
        scores = perplexities(tokenizer, model, BATCHES)

    print("perplexity  sentence")
    for score, text in zip(scores, (text for batch in BATCHES for text in batch), strict=True):
        print(f"{score:10.1f}  {text}")
    print(f"Next: gpuevent summary {args.trace}")


if __name__ == "__main__":
    main()
