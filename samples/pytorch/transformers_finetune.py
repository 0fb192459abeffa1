"""Fine-tunes a small Llama with Transformers' Trainer: bfloat16, accumulation and an evaluation.

The model is built from a configuration and the tokens are random, so nothing is downloaded.
"""

import argparse
import tempfile

import torch
from train import report
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

VOCABULARY = 8192
SEQUENCE = 512


def examples(count: int) -> list[dict[str, torch.Tensor]]:
    rows = torch.randint(VOCABULARY, (count, SEQUENCE))
    return [{"input_ids": tokens, "labels": tokens} for tokens in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--batch", type=int, default=8)
    options = parser.parse_args()

    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=512,
        intermediate_size=1408,
        num_hidden_layers=2,
        num_attention_heads=8,
        num_key_value_heads=4,
    )
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            output_dir=folder,
            max_steps=options.steps,
            per_device_train_batch_size=options.batch,
            gradient_accumulation_steps=2,
            bf16=True,
            logging_steps=2,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        # With several devices visible, Trainer would wrap the model in DataParallel.
        arguments._n_gpu = 1
        trainer = Trainer(
            LlamaForCausalLM(config),
            arguments,
            train_dataset=examples(2 * options.batch * options.steps),
            eval_dataset=examples(16),
        )
        trainer.train()
        trainer.evaluate()
    report(options.steps)


if __name__ == "__main__":
    main()
