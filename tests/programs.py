"""Small, seeded PyTorch programs.

`PROGRAMS[name]()` builds one. Calling it runs it, and gives the numbers that it reads: a loss for each step, or tokens.
Building and running each seed PyTorch's generator, so two programs that are built alike get the same bits.
"""

from collections.abc import Callable

import attrs
import torch
from torch import nn
from torch.nn import functional

WORDS = 50
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}


class BasicBlock(nn.Module):
    def __init__(self, inputs, outputs, stride=1):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = None
        if stride > 1:
            self.downsample = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x):
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        out += x if self.downsample is None else self.downsample(x)
        return self.relu(out)


class ResNet18(nn.Module):
    """With the names of torchvision and timm, whose weights fit the defaults."""

    def __init__(self, width=64, classes=1000):
        super().__init__()
        self.conv1 = nn.Conv2d(3, width, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.relu = nn.ReLU(inplace=True)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.layer1 = nn.Sequential(BasicBlock(width, width), BasicBlock(width, width))
        self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(BasicBlock(inputs, 2 * inputs, 2), BasicBlock(2 * inputs, 2 * inputs))
            for inputs in (width, 2 * width, 4 * width)
        )
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(8 * width, classes)

    def forward(self, x):
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(torch.flatten(self.avgpool(x), 1))


@attrs.define
class Training:
    """A step for each batch, with clipping. `loss(model, batch)` runs the forward pass."""

    model: nn.Module
    batches: list
    loss: Callable
    optimizer: torch.optim.Optimizer
    foreach: bool = False
    autocast: bool = False

    def step(self, batch):
        self.optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=self.autocast):
            loss = self.loss(self.model, batch)
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, foreach=self.foreach)
        self.optimizer.step()
        return loss.item()

    def __call__(self):
        torch.manual_seed(1)
        return [self.step(batch) for batch in self.batches]


def training(model, batches, loss, foreach=False, autocast=False):
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, foreach=foreach)
    return Training(model.train(), batches, loss, optimizer, foreach, autocast)


def classification_loss(model, batch):
    images, labels = batch
    return functional.cross_entropy(model(images), labels)


def own_loss(model, batch):
    return model(**batch).loss


def train_resnet18(steps=2, batch=4, side=64, width=64, **options):
    """`width=8` has the same ops, and a 64th of the weights."""
    torch.manual_seed(0)
    batches = [(torch.randn(batch, 3, side, side), torch.randint(10, (batch,))) for _ in range(steps)]
    return training(ResNet18(width, 10), batches, classification_loss, **options)


def padded_text():
    mask = (torch.arange(8) < torch.tensor([[8], [5]])).long()
    ids = torch.randint(3, WORDS, mask.shape) * mask
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def train_bert(steps=2, **options):
    import transformers

    torch.manual_seed(0)
    model = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=WORDS, max_position_embeddings=16, **SIZES))
    return training(model, [padded_text() for _ in range(steps)], own_loss, **options)


def llama(**settings):
    import transformers

    torch.manual_seed(0)
    config = transformers.LlamaConfig(vocab_size=WORDS, num_key_value_heads=1, pad_token_id=0, **SIZES, **settings)
    return transformers.LlamaForCausalLM(config)


def train_llama(steps=2, dropout=0.1, **options):
    """Without dropout, PyTorch runs attention as one op."""
    return training(llama(attention_dropout=dropout), [padded_text() for _ in range(steps)], own_loss, **options)


@attrs.define
class Sampling:
    model: nn.Module
    prompt: torch.Tensor
    tokens: int

    def __call__(self):
        torch.manual_seed(1)
        settings = {"do_sample": True, "top_k": 20, "top_p": 0.9, "temperature": 0.8, "repetition_penalty": 1.2}
        lengths = {"min_new_tokens": self.tokens - 1, "max_new_tokens": self.tokens}
        mask = (self.prompt != 0).long()
        return self.model.generate(self.prompt, attention_mask=mask, **settings, **lengths).tolist()


def sample_llama(tokens=4):
    return Sampling(llama().eval(), torch.tensor([[5, 9, 3, 17], [0, 0, 7, 4]]), tokens)


PROGRAMS = {build.__name__: build for build in (train_resnet18, train_bert, train_llama, sample_llama)}
