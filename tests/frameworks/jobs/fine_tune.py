"""Fine-tunes a small Llama with Transformers' Trainer or with TRL's, on made-up tokens."""

import argparse

import datasets
import peft
import tokenizers
import torch
import transformers
import trl

VOCABULARY, LENGTH = 8192, 256

parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int, default=4)
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--padded", action="store_true")
for flag in ("--lora", "--trl", "--fp16"):
    parser.add_argument(flag, action="store_true")
options = parser.parse_args()

config = transformers.LlamaConfig(
    vocab_size=VOCABULARY,
    hidden_size=512,
    intermediate_size=1408,
    num_hidden_layers=4,
    num_attention_heads=8,
    num_key_value_heads=2,
)
with torch.device("cuda"):
    model = transformers.LlamaForCausalLM(config)
if options.lora:
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj", "v_proj"]))

words = tokenizers.models.WordLevel({str(i): i for i in range(VOCABULARY)}, unk_token="0")
tokenizer = transformers.PreTrainedTokenizerFast(
    tokenizer_object=tokenizers.Tokenizer(words), pad_token="0", eos_token="1"
)
lengths = [LENGTH, LENGTH // 2 if options.padded else LENGTH] * (options.batch * 4)
data = datasets.Dataset.from_list([{"input_ids": list(range(2, 2 + n))} for n in lengths])
settings = {
    "output_dir": "out",
    "per_device_train_batch_size": options.batch,
    "max_steps": options.steps,
    "train_sampling_strategy": "sequential",
    "logging_steps": 1,
    "save_steps": 2,
    "report_to": [],
    "fp16": options.fp16,
    "bf16": not options.fp16,
}
if options.trl:
    arguments = trl.SFTConfig(**settings)
    trainer = trl.SFTTrainer(model, arguments, train_dataset=data, processing_class=tokenizer)
else:
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    arguments = transformers.TrainingArguments(**settings)
    trainer = transformers.Trainer(model, arguments, collator, train_dataset=data)
trainer.train()
