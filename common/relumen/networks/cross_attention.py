"""Attention from one volume's features to another's, within windows of a shared grid."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class CrossAttention(nn.Module):
    """One transformer layer, with queries from one volume and keys and values from another.

    Both are (batch, channels, x, y, z). Windows are offset by `shift`, so that layers overlap.
    """

    def __init__(
        self, channels: int, width: int, heads: int, hidden: int, window: int = 4, shift: int = 0
    ) -> None:
        super().__init__()
        self.heads = heads
        self.window = window
        self.shift = shift
        self.query, self.key, self.value = (nn.Linear(channels, width) for _ in range(3))
        self.merge = nn.Linear(width, channels)
        self.norms = nn.ModuleList(nn.LayerNorm(channels) for _ in range(3))
        self.feed_forward = nn.Sequential(
            nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels)
        )
        self.positional_encoding: Tensor
        self.register_buffer(
            "positional_encoding", _compute_positional_encoding(window, channels), persistent=False
        )

    def forward(self, query_features: Tensor, context_features: Tensor) -> Tensor:
        sizes = query_features.shape[2:]
        window_size = self.window
        shift = self.shift
        padding = []
        for size in reversed(sizes):
            padding += [shift, (window_size - (size + shift) % window_size) % window_size]
        window_counts = [(size + shift + window_size - 1) // window_size for size in sizes]

        def split_windows(volume: Tensor) -> Tensor:
            padded = functional.pad(volume.movedim(1, 4), [0, 0, *padding])
            nested = padded.view(
                query_features.shape[0],
                window_counts[0],
                window_size,
                window_counts[1],
                window_size,
                window_counts[2],
                window_size,
                -1,
            )
            return nested.permute(0, 1, 3, 5, 2, 4, 6, 7).reshape(
                -1, window_size**3, volume.shape[1]
            )

        tokens = split_windows(query_features)
        query_tokens = self.norms[0](tokens)
        context_tokens = self.norms[1](split_windows(context_features))
        projections = (
            self.query(query_tokens + self.positional_encoding),
            self.key(context_tokens + self.positional_encoding),
            self.value(context_tokens),
        )
        attended = functional.scaled_dot_product_attention(
            *(
                projection.unflatten(-1, (self.heads, -1)).transpose(1, 2)
                for projection in projections
            )
        )
        tokens = tokens + self.merge(attended.transpose(1, 2).flatten(2))
        tokens = tokens + self.feed_forward(self.norms[2](tokens))
        nested = tokens.view(
            query_features.shape[0], *window_counts, window_size, window_size, window_size, -1
        ).permute(0, 1, 4, 2, 5, 3, 6, 7)
        merged: Tensor = nested.reshape(
            query_features.shape[0], *(count * window_size for count in window_counts), -1
        )
        return merged[:, *(slice(shift, shift + size) for size in sizes)].movedim(4, 1)


def _compute_positional_encoding(window: int, channels: int) -> Tensor:
    """Encode each position in a window as sines and cosines of its three coordinates."""
    coordinates = torch.cartesian_prod(*[torch.arange(window)] * 3)
    index = torch.arange(channels)
    frequencies = 100.0 ** (-(index // 6) * 6 / channels)
    return torch.sin(coordinates[:, index % 3] * frequencies + torch.pi / 2 * (index // 3 % 2))
