"""CDC's Feature Transformer (Eq. 1 to 4): a ViT whose tokens are the channels of a feature map."""

import torch
from torch import Tensor, nn

from facewitness.bundle.architecture import TransformerSize


class EncoderBlock(nn.Module):
    """Eq. 2 and 3."""

    def __init__(self, width: int, size: TransformerSize) -> None:
        super().__init__()
        self.heads, self.head_width = size.heads, size.head_width
        attention_width = size.heads * size.head_width
        self.attention_norm = nn.LayerNorm(width)
        self.query, self.key, self.value = (nn.Linear(width, attention_width, bias=False) for _ in range(3))
        self.merge = nn.Linear(attention_width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, size.mlp_width), nn.GELU(), nn.Linear(size.mlp_width, width)
        )

    def forward(self, tokens: Tensor, keep: int | None = None) -> Tensor:
        """Update the first `keep` tokens, or all. Every token is attended to either way."""
        normed = self.attention_norm(tokens)
        query, key, value = (
            projection.unflatten(-1, (self.heads, self.head_width)).transpose(1, 2)
            for projection in (self.query(normed[:, :keep]), self.key(normed), self.value(normed))
        )
        # Written out, because the backward pass of torch's fused attention is slow in bf16 on a CPU.
        attended = ((query * self.head_width**-0.5) @ key.transpose(2, 3)).softmax(-1) @ value
        tokens = tokens[:, :keep] + self.merge(attended.transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)


class FeatureTransformer(nn.Module):
    def __init__(self, channels: int, cell_count: int, size: TransformerSize) -> None:
        super().__init__()
        width = size.width or cell_count
        self.project = nn.Linear(cell_count, width) if size.width else nn.Identity()
        self.class_token = nn.Parameter(torch.randn(1, 1, width) * 0.02)
        self.positions = nn.Parameter(torch.randn(1, channels + 1, width))
        self.blocks = nn.ModuleList(EncoderBlock(width, size) for _ in range(size.layers))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 1))

    def forward(self, features: Tensor) -> Tensor:
        """N x C x H x W features to N logits."""
        tokens = self.project(features.flatten(2))
        tokens = torch.cat([self.class_token.expand(tokens.shape[0], -1, -1), tokens], 1) + self.positions
        *leading_blocks, last_block = self.blocks
        for block in leading_blocks:
            tokens = block(tokens)
        return self.head(last_block(tokens, keep=1))[:, 0, 0]  # only the class token is read, so only it needs a query
