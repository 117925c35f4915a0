"""FilterAugment (Nam et al., arXiv 2110.03282): each clip as if in another room."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

BANDS = 4  # the paper draws 3 to 5; a fixed number keeps the shapes of a CUDA graph
NARROWEST = 6  # mel bins in a band
DECIBELS = 6  # most gain or loss


class FilterAugment(nn.Module):
    """A random gain over the mel axis, linear in decibels within each band.

    Like dropout it acts in train mode only, so student and teacher each draw their own.
    """

    def forward(self, mel: Tensor) -> Tensor:  # linear mel: (batch, time, mels)
        if not self.training:
            return mel
        batch, _, mels = mel.shape
        bins = torch.arange(mels, device=mel.device)
        spare = mels - 1 - BANDS * NARROWEST
        cuts = torch.rand(batch, BANDS - 1, device=mel.device).sort().values
        inner = cuts * spare + NARROWEST * bins[1:BANDS]
        edges = F.pad(F.pad(inner, (1, 0)), (0, 1), value=mels - 1)[..., None]
        gains = DECIBELS * (2 * torch.rand_like(edges) - 1)  # (batch, BANDS + 1, 1): at the edges
        crossed = ((bins - edges[:, :-1]) / edges.diff(dim=1)).clamp(0, 1)  # (batch, BANDS, mels)
        curve = gains[:, 0] + (gains.diff(dim=1) * crossed).sum(1)
        return mel * 10 ** (curve[:, None] / 20)
