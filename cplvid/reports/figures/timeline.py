"""The timeline: each task's score over a stream's steps, with its true and its detected changes."""

from matplotlib.figure import Figure

from cplvid.reports.analysis.results import Results, baselines
from cplvid.reports.analysis.stream_measures import read_alarms, read_timeline, read_visits
from cplvid.reports.figures.curves import task_panels
from cplvid.reports.figures.fonts import task_labels
from cplvid.reports.figures.styles import styles

KEY = "steps (grey: the panel's own task is being learned; vertical lines: true changes; ▼: alarms)"


def timeline_figure(results: Results) -> Figure | None:
    """It shows one seed, as seeds differ in their alarms and may differ in their boundaries."""
    baseline = baselines(results)[0]
    if not baseline.folder.timeline.exists():
        return None
    seed, tasks, visits = baseline.record.seed, baseline.record.data.tasks, read_visits(baseline.folder)
    folders = {
        method: run.folder
        for method, runs in results.items()
        for run in runs
        if run.record.seed == seed and run.folder.timeline.exists()
    }
    style = {method: one | {"marker": ""} for method, one in styles(results).items() if method in folders}
    timelines = {method: read_timeline(folder) for method, folder in folders.items()}
    alarms = {method: read_alarms(one)["step"] for method, one in folders.items() if one.alarms.exists()}
    clips = baseline.record.settings.flat()["probes.clips"]
    title = f"Up to {clips} clips a task of {baseline.subject}; seed {seed}"
    figure, panels = task_panels(len(tasks), style, "PSNR, dB", title, 4.6)
    for place, axes in panels.items():
        for task, start, steps in visits[["task", "start", "steps"]].to_numpy():
            if task == tasks[place]:
                axes.axvspan(start, start + steps, color="0.92")
        for start in visits["start"][visits["task"] != visits["task"].shift()].iloc[1:]:
            axes.axvline(start, color="0.75", linewidth=0.6)
        for method, timeline in timelines.items():
            own = timeline[timeline["task"] == tasks[place]]
            axes.plot(own["step"], own["psnr"], linewidth=1.3, **style[method])
        for row, (method, steps) in enumerate(alarms.items()):
            heights, colour = [0.975 - 0.045 * row] * len(steps), style[method]["color"]
            axes.plot(steps, heights, "v", markersize=5, color=colour, transform=axes.get_xaxis_transform())
        axes.set_title(f"on {task_labels(tasks)[place]}", parse_math=False)
        axes.set(xlim=(0, visits["steps"].sum()), ymargin=0.05 + 0.06 * len(alarms))
    figure.supxlabel(KEY, size="small")
    return figure
