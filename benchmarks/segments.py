"""Several metrics, segments, partial inputs and sample sizes, against known values.

python -m benchmarks.segments COMMAND [--draws N] [CASE...]
"""

import argparse
import functools
import pathlib
import tempfile

import numpy as np
import scipy.stats

import recsim_ope
from benchmarks import segment_worlds as worlds
from benchmarks.segment_worlds import METRICS, offers, readers, shop
from benchmarks.timing import print_row, run_command, seconds
from recsim_ope.policies import Always, LoggedProbability

COVERAGE = {
    "one step": (offers, 6_000, {}),
    "one step, no pscore": (offers, 6_000, {"pscore": None}),
    "one step, pscore in half": (offers, 6_000, {}),
    "one step, logged probability": (offers, 6_000, {}),
    "many steps": (readers, 1_000, {}),
    "many steps, no pscore": (readers, 1_000, {"pscore": None}),
    "many steps, logged probability": (readers, 1_000, {}),
    "rankings": (shop, 10_000, {}),
    "rankings, over another ranker": (shop, 2_000, {}),
}


def coverage(draws, cases):
    """Over five metrics. The baseline takes the whole's lift for each segment's."""
    shares = [
        f"{scope}: {what}" for scope in ("whole", "segments") for what in ("reliable", "hold")
    ]
    print_row(["logs", *shares, "error of a segment's lift", "the whole's lift for it"])
    for name in cases or COVERAGE:
        world, size, changes = COVERAGE[name]
        values = worlds.truth(world, size=10**6 if world is offers else 200_000)
        baseline = "sorted" if "another" in name else None
        lifts = values - worlds.truth(
            world, baseline or "old", size=10**6 if world is offers else 200_000
        )
        policy = LoggedProbability("p_logged") if "logged prob" in name else worlds.target(world)
        rows = []
        for seed in range(draws):
            frame = world(size, seed)
            if "half" in name:
                frame.loc[frame.index % 2 == 0, "pscore"] = np.nan
            report = recsim_ope.evaluate(
                worlds.read(world, frame, **changes),
                {"": policy} | ({baseline: "old"} if baseline else {}),
                by="country",
                baseline=baseline,
            )
            for metric in METRICS:
                whole, scale = report.metric(metric), lifts[metric].abs().max()
                for level in ["all", *report.segments]:
                    result = (whole if level == "all" else whole.segment(level))[""]
                    value, lift = values.at[level, metric], lifts.at[level, metric]
                    holds = [
                        result.interval[0] <= value <= result.interval[1],
                        result.lift_interval[0] <= lift <= result.lift_interval[1],
                    ]
                    errors = (np.array([result.lift, whole[""].lift]) - lift) / scale
                    rows.append(
                        [
                            level == "all",
                            result.reliable,
                            np.mean(holds),
                            metric == "click",
                            *errors,
                        ]
                    )
        is_whole, reliable, holds, is_click, *errors = np.transpose(rows)
        found = [
            share
            for own in (is_whole > 0, is_whole == 0)
            for share in (reliable[own].mean(), holds[own] @ reliable[own] / reliable[own].sum())
        ]
        of_clicks = np.array(errors)[:, (is_whole == 0) & (is_click > 0)]
        print_row([name, *found, *np.sqrt(np.mean(of_clicks**2, 1))])


def _sessions(size, seed):
    frame = shop(size, seed)
    return frame.assign(episode=frame.request_id // 10, step=frame.request_id % 10)


def _stateless(size, seed):
    return offers(size, seed)


def cost(draws, cases):
    """Seconds for two policies, reading included: the better of two turns."""
    print_row(["logs", "one metric", "five", "ratio", "five, by country"])
    sizes = [
        (_stateless, 100_000),
        (offers, 5_000),
        (offers, 500_000),
        (readers, 300),
        (readers, 10_000),
    ]
    sizes += [(shop, 5_000), (shop, 100_000), (_sessions, 20_000)]
    with tempfile.TemporaryDirectory() as directory:
        for make, size in sizes:
            path, world = (
                pathlib.Path(directory, "logs.parquet"),
                {_sessions: shop, _stateless: offers}.get(make, make),
            )
            make(size, 0).to_parquet(path)
            changes = {"episode": "episode", "step": "step"} if make is _sessions else {}
            changes |= {"state": None} if make is _stateless else {}
            targets = {"new": worlds.target(world), "even": "uniform"}

            def run(metrics, by=None, stream=False, given=(world, path, changes, targets)):
                logs = worlds.read(*given[:2], metrics, stream, **given[2])
                return recsim_ope.evaluate(logs, given[3], by=by)

            for stream in (False, True)[: 1 + (size == 500_000)]:
                runs = [(METRICS[:1], None), (METRICS, None), (METRICS, "country")]
                calls = [functools.partial(run, *settings, stream) for settings in runs]
                one, five, by = np.min([[*map(seconds, calls)] for _ in range(2)], 0)
                name = f"{make.__name__.strip('_')}, {size:,}" + ", streamed" * stream
                print_row([name, one, five, five / one, by])
        offers(500_000, 0).to_parquet(path)
        command = "evaluate", "--logs", path, "--state=x_*", "--target=new_*", "--target=uniform"
        one, five, by = (
            run_command(*command, f"--base_dir={directory}/out", *more)[0]
            for reward in [f"--reward={','.join(METRICS)}"]
            for more in (["--reward=click"], [reward], [reward, "--by=country"])
        )
        print_row(["the command, offers, 500,000", one, five, five / one, by])


def together(draws, cases):
    """The lifts' errors when five metrics share the models, over those of five separate runs."""
    print_row(["logs", *METRICS, "width of the intervals"])
    for name in cases or ["one step", "many steps", "rankings"]:
        (world, size, _), found = COVERAGE[name], []
        lifts = (worlds.truth(world) - worlds.truth(world, "old")).loc["all"]
        for seed in range(draws):
            frame, targets = world(size, seed), {"": worlds.target(world)}
            joint, *apart = (
                recsim_ope.evaluate(worlds.read(world, frame, metrics), targets, by="country")
                for metrics in (METRICS, *METRICS)
            )
            results = [[joint.metric(metric)[""] for metric in METRICS], [r[""] for r in apart]]
            found.append([[(r.lift, np.ptp(r.lift_interval)) for r in some] for some in results])
        estimates, widths = np.moveaxis(found, 3, 0)
        errors = np.sqrt(((estimates - lifts[METRICS].to_numpy()) ** 2).mean(0))
        print_row([name, *errors[0] / errors[1], np.mean(np.divide(*widths.mean(0)))])


def false_findings(draws, cases):
    """Twenty segments, in none of which the action matters."""
    found = []
    for seed in range(draws):
        rng = np.random.default_rng(seed)
        logs = recsim_ope.Logs(
            None, rng.integers(2, size=8_000), rng.random(8_000) < 0.2, pscore=0.5
        )
        report = recsim_ope.evaluate(logs, {"": Always(1)}, by=rng.integers(20, size=8_000))
        results = [report.segment(level)[""] for level in report.segments]
        concluded = any(result.conclusion in ("better", "worse") for result in results)
        found.append([concluded, any(np.prod(result.lift_interval) > 0 for result in results)])
    print_row(["draws", "with a false conclusion", "with an interval that excludes 0"])
    print_row([draws, *np.sum(found, 0)])


def _trial(size, seed):
    """Rare purchases of skewed size, and two arms."""
    rng = np.random.default_rng(seed)
    action = rng.integers(2, size=size)
    spend = (rng.random(size) < 0.03 + 0.02 * action) * rng.lognormal(3, 0.8, size)
    return recsim_ope.Logs(None, action, spend, pscore=0.5)


def power(draws, cases):
    """Each draw plans from a pilot of its own, and then runs at the size that it was told."""

    def of(world, metric, changes={}, **settings):  # noqa: B006
        size = 10**6 if world is offers else 200_000
        new, old = (worlds.truth(world, acting, size, **settings) for acting in ("new", "old"))

        def draw(size, seed):
            return worlds.read(world, world(size, seed, **settings), metric, **changes)

        return draw, worlds.target(world), (new - old).at["all", metric]

    plans = {
        "one step, clicks": (lambda: of(offers, "click", boldness=0.5), 2_000),
        "one step, a loss of revenue": (lambda: of(offers, "revenue", boldness=0.5), 2_000),
        "rare, skewed spend": (lambda: (_trial, Always(1), 0.01 * np.exp(3.32)), 10_000),
        "many steps": (lambda: of(readers, "click", {"state": "x_*,country"}), 300),
        "rankings": (lambda: of(shop, "click"), 3_000),
    }
    print_row(["logs", "pilot", "median needed", "draws", "detected", "its 95% interval"])
    for name in cases or plans:
        plan, pilot = plans[name]
        (draw, policy, lift), sizes, detected = plan(), [], 0
        for seed in range(draws):
            planned = recsim_ope.evaluate(draw(pilot, 10**5 + seed), {"": policy})[""]
            sizes.append(planned.episodes_needed(lift))
            result = recsim_ope.evaluate(draw(sizes[-1], seed), {"": policy})[""]
            detected += result.conclusion == ("better" if lift > 0 else "worse")
        interval = scipy.stats.binomtest(detected, draws).proportion_ci()
        span = "{:.2f} to {:.2f}".format(*interval)
        print_row([name, pilot, int(np.median(sizes)), draws, detected / draws, span])


def greedy(size, seed, exploration, actions=8):
    """A logging policy that shuns the best action, except when it explores."""
    rng = np.random.default_rng(seed)
    state = rng.normal(size=(size, 2))
    usual, best = (state[:, 0] > 0) * 1, 2 + (state[:, 1] > 0)
    action = np.where(rng.random(size) < exploration, rng.integers(actions, size=size), usual)
    pscore = exploration / actions + (1 - exploration) * (action == usual)
    reward = rng.random(size) < 0.2 + 0.2 * (action == best)
    return recsim_ope.Logs(state, action, reward, pscore=pscore), best


def exploration(draws, cases):
    print_row(["rows", "draws", "reliable before", "median advice", "after", "of those, hold"])
    for size in (3_000, 20_000):
        rows = []
        for seed in range(draws):
            logs, best = greedy(size, 10**5 + seed, 60 / size)
            before = recsim_ope.evaluate(logs, {"": best})[""]
            logs, best = greedy(size, seed, before.exploration_needed)
            after = recsim_ope.evaluate(logs, {"": best})[""]
            holds = after.reliable and after.interval[0] <= 0.4 <= after.interval[1]
            rows.append([before.reliable, before.exploration_needed, after.reliable, holds])
        before, advice, after, holds = np.transpose(rows)
        print_row(
            [size, draws, int(before.sum()), np.median(advice), int(after.sum()), int(holds.sum())]
        )


def main() -> None:
    commands = {
        f.__name__: f for f in (coverage, cost, together, false_findings, power, exploration)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--draws", type=int, default=40)
    options = parser.parse_intermixed_args()
    commands[options.command](options.draws, options.cases)


if __name__ == "__main__":
    main()
