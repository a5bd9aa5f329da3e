"""A decoder with Llama's structure and tiny random weights: only its graph matters."""

from __future__ import annotations

import torch
from torch import Tensor, nn

WIDTH, HEADS, KV_HEADS, TOKENS, VOCABULARY = 32, 4, 2, 8, 64
HEAD = WIDTH // HEADS


class RMSNorm(nn.Module):
    def __init__(self, width: int = WIDTH) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.rand(width))

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        scaled = wide * torch.rsqrt((wide * wide).mean(-1, keepdim=True) + 1e-5)
        return scaled.type_as(x) * self.weight


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    real, imaginary = x.float().reshape(*x.shape[:-1], -1, 2).unbind(-1)
    cos, sin = cos.view(1, TOKENS, 1, -1), sin.view(1, TOKENS, 1, -1)
    rotated = torch.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], -1)
    return rotated.flatten(3).type_as(x)


def repeat_kv_heads(x: Tensor) -> Tensor:
    repeated = x.unsqueeze(2).expand(1, KV_HEADS, HEADS // KV_HEADS, TOKENS, HEAD)
    return repeated.reshape(1, HEADS, TOKENS, HEAD)


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.wq = nn.Linear(WIDTH, WIDTH, bias=False)
        self.wk = nn.Linear(WIDTH, KV_HEADS * HEAD, bias=False)
        self.wv = nn.Linear(WIDTH, KV_HEADS * HEAD, bias=False)
        self.wo = nn.Linear(WIDTH, WIDTH, bias=False)
        self.q_norm, self.k_norm, self.dropout = RMSNorm(HEAD), RMSNorm(HEAD), nn.Dropout()

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, mask: Tensor) -> Tensor:
        q, k, v = (w(x).view(1, TOKENS, -1, HEAD) for w in (self.wq, self.wk, self.wv))
        q, k = self.q_norm(q), self.k_norm(k)
        q, k = rotate(q, cos, sin).transpose(1, 2), rotate(k, cos, sin).transpose(1, 2)
        k, v = repeat_kv_heads(k), repeat_kv_heads(v.transpose(1, 2))
        scores = q @ k.transpose(2, 3) / HEAD**0.5 + mask[:TOKENS, :TOKENS]
        mixed = self.dropout(scores.float().softmax(-1).type_as(q)) @ v
        return self.wo(mixed.transpose(1, 2).contiguous().view(1, TOKENS, WIDTH))


class FeedForward(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.w1 = nn.Linear(WIDTH, 2 * WIDTH, bias=False)
        self.w2 = nn.Linear(2 * WIDTH, WIDTH, bias=False)
        self.w3 = nn.Linear(WIDTH, 2 * WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.w2(nn.functional.silu(self.w1(x)) * self.w3(x))


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.attention = RMSNorm(), Attention()
        self.ffn_norm, self.feed_forward = RMSNorm(), FeedForward()
        self.dropout = nn.Dropout()

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, mask: Tensor) -> Tensor:
        x = x + self.dropout(self.attention(self.attention_norm(x), cos, sin, mask))
        return x + self.dropout(self.feed_forward(self.ffn_norm(x)))


class Llama(nn.Module):
    def __init__(self, layers: int) -> None:
        super().__init__()
        self.embeddings = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(layers))
        self.norm = RMSNorm()
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        angles = torch.outer(torch.arange(2.0 * TOKENS), 1e4 ** -torch.linspace(0, 1, HEAD // 2))
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())
        self.register_buffer("mask", torch.full((2 * TOKENS, 2 * TOKENS), -1e9).triu(1))

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embeddings(tokens)
        cos, sin = self.cos[:TOKENS], self.sin[:TOKENS]
        for layer in self.layers:
            x = layer(x, cos, sin, self.mask)
        return self.head(self.norm(x))

    def example_inputs(self) -> tuple[Tensor]:
        return (torch.randint(VOCABULARY, (1, TOKENS)),)
