"""The lists of the models of choice on public data, with no arguments.

    python benchmarks/choice.py [PART ...] [--validation] [--models MODEL ...]

Each part is a protocol of protocols.py, which also says what PROBREC_DATA must hold. With
`--validation` the test parts are dropped, and the training parts are divided in the same way.

The model is `Choice`, and on `u1` and `u1_timed` also `ChoiceAndRating`. The seconds are those of
the clock, and include whatever has not been compiled yet. Those of the lists include their scoring.
choice_speed.py has the timings from new processes.
"""

import functools
import time

import common
import pandas as pd
import protocols

import probrec as pr

MODELS = ("Popularity", "ImplicitMF", "EASE", "Choice", "MF", "ChoiceAndRating")

PROTOCOLS = (
    protocols.beauty,
    protocols.beauty_attributes,
    protocols.beauty_shuffled,
    protocols.ml_1m_sequences,
    protocols.yoochoose,
    protocols.yoochoose_each,
    protocols.citeulike_cold,
    protocols.cold_films,
    protocols.cold_users,
    protocols.gowalla,
    protocols.lastfm,
    protocols.u1,
    protocols.u1_timed,
    protocols.ml_100k_last,
    protocols.ml_small_last,
)
PARTS = {protocol.__name__: [protocol] for protocol in PROTOCOLS} | {
    "ml_1m_lists": [functools.partial(protocols.ml_1m_lists, number=n) for n in range(5)],
    "thinned_4000": [functools.partial(protocols.thinned, size=4_000)],
    "thinned_12000": [functools.partial(protocols.thinned, size=12_000)],
}
"""The splits that each part's figures are the mean of. Validation takes only the first."""


def measure(model, train, test, options):
    start = time.process_time()
    fitting, fit = common.timed(lambda: common.fit(model, train))
    listing, scores = common.timed(lambda: pr.evaluate(fit, test, **options))
    ndcg, *others = options["metrics"]
    row = dict(scores[[ndcg, f"{ndcg}_se", *others]])
    return row | {"fit, s": fitting, "lists, s": listing, "CPU, s": time.process_time() - start}


def rows(part, models, validation):
    cases = [split(validation) for split in PARTS[part][: 1 if validation else None]]
    has_ratings = cases[0].train.kind == "ratings"
    for name in models or ("Choice", "ChoiceAndRating")[: 1 + has_ratings]:
        found = pd.DataFrame(measure(getattr(pr, name)(), *case) for case in cases)
        on = "validation" if validation else "test"
        yield {"data": part, "on": on, "model": name, **found.mean()}


def main():
    parser = common.parser_of(__doc__, PARTS)
    parser.add_argument("--validation", action="store_true", help="leave the test parts alone")
    parser.add_argument("--models", nargs="+", choices=MODELS)
    options = parser.parse_args()
    for part in options.parts:
        common.show(rows(part, options.models, options.validation), "{:.4f}")


if __name__ == "__main__":
    main()
