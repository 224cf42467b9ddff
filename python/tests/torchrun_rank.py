"""One rank of a job. Arguments: dataset, batch size, most steps, and any state to resume. Rank 0 prints all results."""

import json
import sys
from itertools import islice

import torch.distributed as distributed

import resview.torch

distributed.init_process_group("gloo")
path, batch_size, most_steps, *states = sys.argv[1:]
loader = resview.torch.Loader(resview.open(path), int(batch_size))
for state in states:
    loader.load_state_dict(json.loads(state))

steps = []
for batch in islice(loader, int(most_steps)):
    steps.append(batch["id"][~batch["_repeated"]].tolist())
    distributed.barrier()

results = [None] * distributed.get_world_size()
distributed.all_gather_object(results, {"steps": steps, "state": json.dumps(loader.state_dict())})
if distributed.get_rank() == 0:
    print(json.dumps(results))
distributed.destroy_process_group()
