"""Trains a small Llama. Takes the batch size, and then the kinds of remedy to apply."""

import sys

import torch
import transformers

batch, changes = int(sys.argv[1]), sys.argv[2:]
config = transformers.LlamaConfig(
    vocab_size=32000,
    hidden_size=1024,
    intermediate_size=4096,
    num_hidden_layers=8,
    num_attention_heads=8,
    use_cache=False,
)
with torch.device("cuda"):
    model = transformers.LlamaForCausalLM(config).train()
if "checkpointing" in changes:
    model.gradient_checkpointing_enable()
optimizer = torch.optim.AdamW(model.parameters(), fused="fused-optimizer" in changes or None)
tokens = torch.ones(batch // (2 if "batch" in changes else 1), 512, dtype=torch.long).cuda()
for _ in range(3):
    with torch.autocast("cuda", torch.bfloat16, enabled="autocast" in changes):
        loss = model(tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
