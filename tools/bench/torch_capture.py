"""Captures a workload's PyTorch model: torch_capture.py WORKLOAD_AS_JSON FOLDER"""

import json
import sys

from plait_capture import capture
from torch_models import MODELS
from workloads import Workload

if __name__ == "__main__":
    workload = Workload(**json.loads(sys.argv[1]))
    model = MODELS[workload.model](workload.sizes)
    capture(model, model.random_batch(workload.sizes["batch"]), sys.argv[2], optimizer=workload.optimizer, check=False)
