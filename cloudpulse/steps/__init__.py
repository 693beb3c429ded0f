"""Anything that counts, to readings. Pure, and light enough for the sampling loop.

    text/, tables/    a line or a row, to a `Mark`: one sighting of one counter
    counters          marks, to `Counter`s that count on over epochs and keep their rows (`sightings`)
    timing            a counter's rows, to readings, by the best `evidence`: a clock, `sums`, `averages`
    choose            which of the timed counters is the training's
    printed           the `figures` beside a counter, such as the wait for data, to signals
    left              how many steps are to come

Two drivers use these: `reader` follows a stream, and `finished` has a whole file.
"""
