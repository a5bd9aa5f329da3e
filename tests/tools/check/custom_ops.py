"""Custom ops with no out variant, of which one has a wrong fake kernel."""

import torch

library = torch.library.Library("checked", "DEF")
for name, real in {"same": torch.clone, "signs": lambda x: (x > 0).to(torch.int32)}.items():
    library.define(f"{name}(Tensor x) -> Tensor")
    library.impl(name, real, "CPU")
    library.impl(name, torch.empty_like, "Meta")
