"""Prints what expressions on masks, labels and positions give on the device, and on the CPU."""

import json

import torch
from torch.nn import functional  # noqa: F401

EXPRESSIONS = [
    "mask.all()",
    "(mask == 1).all(dim=1)",
    "mask.bool().any(dim=0)",
    "(~mask.bool() | (ids > 40)) & (ids <= 90)",
    "(mask.bool() ^ (ids < 50)).logical_not().logical_or(ids >= 70).logical_and(ids != 3)",
    "mask.sum(dim=1)",
    "mask.bool().sum()",
    "mask.int().t().sum(dim=1).max()",
    "mask.float().sum()",
    "mask.to(torch.bfloat16)[:, 1:].long()",
    "ids.min() + ids.amax(dim=1)",
    "ids.max(dim=1).values",
    "ids.min(dim=0).indices",
    "mask.argmin(dim=1) + ids.argmax()",
    "(labels[:, 1:] != -100).sum()",
    "functional.pad(labels, (0, 1), value=-100)[..., 1:].contiguous()",
    "mask.cumsum(-1) - 1",
    "mask.cumsum(0)",
    "mask.flatten().cumsum(0, dtype=torch.int32)",
    "ids.masked_fill(mask == 0, 1)",
    "torch.where(mask.bool(), ids, -ids)",
    "ids.clamp(min=10) + ids.clamp(20, 60) + ids.clamp(max=30)",
    "torch.maximum(ids, labels) - torch.minimum(ids, labels).abs()",
    "(ids * 3 + mask * ids - 7) // 4 % 5",
    "10 - ids.t()",
    "torch.arange(7, device=device) + torch.arange(3, 17, 2, device=device)",
    "torch.arange(7, device=device)[None, :] <= torch.arange(5, device=device)[:, None]",
    "torch.diff(ids, prepend=ids[:, :1] - 1, dim=-1)",
    "torch.cat([mask, mask.new_ones(3, 1)], dim=1)",
    "torch.cat([ids[:, ::2], labels[:, 1:]], dim=1)",
    "torch.cat([ids[:, :4].contiguous(), labels[:, :6].contiguous()], dim=1)",
    "torch.cat([ids[:2], mask[:2]]), torch.cat([ids[0, :2], ids[0, :4]])",
    "(mask.repeat(900, 1) == 1).nonzero().sum(0), mask.repeat(900, 1).flatten().cumsum(0)[-1]",
    "torch.arange(1, 4, 0.5, device=device), torch.arange(4, dtype=torch.int32, device=device)",
    "mask.half().t() * 2.5 + 1, mask.sum() / 4",
    "mask.int()[:, 1:] * ids[:, 1:] + (mask.int()[:, 1:] > 0.5) + ids.int()[:, 1:] // 7",
    "torch.stack([ids.sum(), mask.sum()])",
    "torch.cat([ids.flatten()[:5], mask[0]]).repeat(2)",
    "mask.nonzero()",
    "(labels != -100).flatten().nonzero()",
    "ids[labels != -100]",
    "ids.masked_select(mask.bool())",
    "ids[torch.arange(3, device=device), mask.sum(1) - 1]",
    "ids[mask.sum(1) % 3]",
    "torch.equal(ids, ids.clone()), torch.equal(ids, labels)",
    "torch.full((3,), 2.5, device=device), torch.ones(2, dtype=torch.bool, device=device)",
    "torch.randn(4, device=device).isnan(), torch.randn(4, device=device).isinf()",
    "torch.randn(4, device=device).isfinite().all()",
    "ids.gather(1, mask).shape, ids.masked_scatter(keep := ids > 9, ids).shape, mask, keep",
    "(torch.randn(3, 7, device=device) > 0) | (ids >= 0), ids.sin().long() & (ids < 0)",
    "ids * 6364136223846793005, torch.maximum(mask.float(), torch.tensor(float('nan'))).isnan()",
    "functional.embedding(ids, torch.zeros(100, 8, device=device)).shape, ids",
    "functional.cross_entropy(torch.zeros(21, 100, device=device), labels.view(-1)).shape, labels",
]


def plain(value):
    if isinstance(value, tuple):
        return [plain(each) for each in value]
    return value.tolist() if torch.is_tensor(value) else value


def evaluate(expression, device):
    ids = torch.randint(100, (3, 7), generator=torch.Generator().manual_seed(1))
    mask = (torch.arange(7) < torch.tensor([[7], [4], [2]])).long()
    tensors = {"ids": ids, "mask": mask, "labels": ids.masked_fill(mask == 0, -100)}
    names = {name: tensor.to(device) for name, tensor in tensors.items()}
    return plain(eval(expression, globals(), {"device": device, **names}))


if __name__ == "__main__":
    print(json.dumps({e: [evaluate(e, "cuda"), evaluate(e, "cpu")] for e in EXPRESSIONS}))
