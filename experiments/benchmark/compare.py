"""The main table: radjax against the fastest baseline of each case."""

import itertools

from experiments.tables import print_header, print_row

from . import roofline
from .cases import CASES, AccuracyCase, ExactCase, NetworkCase, get_baseline_name
from .cases.estimates import ACCURACY_RTOL
from .measure import (
    Job,
    Measurement,
    format_duration,
    format_megabytes,
    measure_jobs,
    run_in_subprocess,
)

COLUMNS = (
    "Case",
    "n × d, draws",
    "Baseline",
    "radjax",
    "Ratio",
    "Target",
    "Of peak throughput",
    "Cold",
    "Baseline cold",
    "Value",
    "Baseline value",
    "Peak MB",
    "Baseline MB",
)


def format_cells(
    name: str, measurements: dict[Job, Measurement], throughputs: list[roofline.Work], on_gpu: bool
) -> list[str]:
    case = CASES[name]
    row_count, feature_count, draw_count, target_speedup, _ = case.get_size(on_gpu)
    result = measurements[Job(name, "radjax")]
    cells = {
        "Case": name,
        "radjax": format_duration(result.warm_seconds),
        "Cold": format_duration(result.cold_seconds),
        "Target": f"{target_speedup:.3g}×" if target_speedup else "",
        "Value": f"{result.value:.5f}",
        "Peak MB": format_megabytes(result.peak_bytes),
    }
    if isinstance(case, ExactCase | NetworkCase):
        work = run_in_subprocess(case.count_work, on_gpu)
        throughput = roofline.compute_peak_throughput(throughputs)
        utilization = roofline.format_utilization(work, throughput, result.warm_seconds)
        cells["Of peak throughput"] = utilization
    if isinstance(case, NetworkCase) and not on_gpu:
        cells["Value"] += f" ({result.value / case.best_known_value:.1%})"

    if baseline_jobs := [job for job in measurements if job.library != "radjax"]:
        fastest_job = min(baseline_jobs, key=lambda job: measurements[job].warm_seconds)
        baseline = measurements[fastest_job]
        seconds = baseline.warm_seconds
        if isinstance(case, AccuracyCase):
            batch_size = draw_count
            draw_count = round((baseline.standard_deviation / baseline.value / ACCURACY_RTOL) ** 2)
            seconds *= draw_count / batch_size
        ratio = seconds / result.warm_seconds
        decimals = sum(ratio < threshold for threshold in (2, 20))
        cells |= {
            "Baseline": f"{format_duration(seconds)} ({fastest_job.library})",
            "Baseline cold": format_duration(
                baseline.cold_seconds + seconds - baseline.warm_seconds
            ),
            "Ratio": f"{ratio:,.{decimals}f}×",
            "Baseline value": f"{baseline.value:.5f}",
            "Baseline MB": format_megabytes(baseline.peak_bytes),
        }
    shape = f"{row_count:,} × {feature_count:,}"
    cells["n × d, draws"] = f"{shape}, {draw_count:,}" if draw_count else shape
    return [cells.get(column, "") for column in COLUMNS]


def print_table(case_names: list[str], with_baselines: bool, on_gpu: bool) -> None:
    print_header(*COLUMNS)
    all_throughputs = []
    for baseline_name, group in itertools.groupby(case_names, get_baseline_name):
        names = list(group)
        jobs = [Job(name, "radjax") for name in names]
        if with_baselines:
            jobs += [
                Job(baseline_name, library)
                for library in CASES[baseline_name].list_libraries(on_gpu)
            ]
        measurements, throughputs = measure_jobs(jobs, on_gpu)
        all_throughputs += throughputs
        for name in names:
            print_row(*format_cells(name, measurements, throughputs, on_gpu))
    if all_throughputs:
        print(f"\n{roofline.format_throughput(roofline.compute_peak_throughput(all_throughputs))}")
