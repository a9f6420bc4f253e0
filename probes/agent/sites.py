"""Print, as JSON, where a memray capture's surviving memory was allocated.

    python sites.py MEMRAY_FOLDER CAPTURE

Only the memray that wrote a capture can read it, so this runs in the job's own interpreter, but in
a process apart.
"""

from __future__ import annotations

import json
import os
import sys

_LARGEST_RECORDS = 200
_MOST_SITES = 6
_FRAMES = 24


def sites(capture: str) -> list[dict[str, object]]:
    import memray

    records = memray.FileReader(capture).get_leaked_allocation_records(merge_threads=True)
    found: dict[object, dict[str, object]] = {}
    for record in sorted(records, key=lambda each: -each.size)[:_LARGEST_RECORDS]:
        stack = record.stack_trace(_FRAMES)
        if any("/probes/agent/" in file for _, file, _ in stack[:3]):
            continue
        site = found.get(tuple(stack))
        if site is not None:
            site["bytes"] += record.size  # type: ignore[operator]
            site["count"] += record.n_allocations  # type: ignore[operator]
        elif len(found) < _MOST_SITES:
            found[tuple(stack)] = {
                "bytes": record.size,
                "count": record.n_allocations,
                "allocator": memray.AllocatorType(record.allocator).name.lower(),
                "python": [
                    {"function": name, "file": file, "line": line} for name, file, line in stack
                ],
                "native": [
                    {"symbol": name, "library": file}
                    for name, file, _ in record.native_stack_trace(8)
                ],
            }
    return list(found.values())


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)] + [
        sys.argv[1]
    ]
    print(json.dumps(sites(sys.argv[2])))
