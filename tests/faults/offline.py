"""Runs each bundle's inference and training, and prints every attempted network access."""

import json
import sys
from pathlib import Path

NETWORK_EVENTS = {"connect", "getaddrinfo", "gethostbyname", "gethostbyaddr", "sendto", "sendmsg"}


def reject_network_access(event, arguments):
    if event.removeprefix("socket.") in NETWORK_EVENTS:
        print("NETWORK", event, arguments, flush=True)
        raise OSError("no network")


sys.addaudithook(reject_network_access)

import socket  # noqa: E402
from contextlib import suppress  # noqa: E402

import monai.bundle  # noqa: E402

# The PET network would take a minute on the task heads' inputs, and inference already runs it.
OSEM = {"_target_": "relumen.mrpet.reconstruction.OsemPetReconstructor", "_mode_": "callable"}
FAST_TASK_INPUTS = {"samplers::task::create_pet_reconstructor": OSEM}

with suppress(OSError):  # shows that the hook is installed
    socket.getaddrinfo("127.0.0.1", 0)
for root, (scan, data) in json.loads(sys.argv[1]).items():
    training_overrides = FAST_TASK_INPUTS if Path(root).name == "mrpet_vascular" else {}
    runs = (["inference"], scan, {}), (["train", "smoke"], data, training_overrides)
    for configs, source, overrides in runs:
        monai.bundle.run(
            config_file=[f"{root}/configs/{name}.yaml" for name in configs],
            bundle_root=root,
            dataset_dir=source,
            output_dir=f"{Path(root).name}/{configs[0]}",
            **overrides,
        )
