"""The main job: stream subjects with their true graph; then read a stored copy without us."""

import json
import sys
import time

import datasets

import scar_datasets as scar

stream = scar.load_dataset("scar/chain", split="train")
print("True edges:", json.loads(stream.info.dag)["edges"])
began = time.perf_counter()
for sample in stream.take(5):
    print(
        f"subject {sample['id']}: image {sample['image'].shape}, A = {sample['variables']['A']:.1f}"
    )
    true, counted = (
        sample["volumes"]["left_lateral_ventricle"],
        (sample["labels"] == 4).sum() / 1000,
    )
    print(f"  left ventricle {true:.3f} ml, counted {counted:.3f} ml")
print(f"That took {time.perf_counter() - began:.2f} s.")

table = datasets.load_dataset(sys.argv[1], "tabular", split="train", streaming=True)
print("Stock datasets reads", next(iter(table))["variables"], "from", sys.argv[1])
