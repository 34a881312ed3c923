# The four walkers, ending on uphill. The paper's order ends on nofoot, which teaches walk again.
extends: dmc
tasks: [walk, downhill, nofoot, uphill]
methods: [dreamer, dreamer-er, cpl-full, cpl-imitate, single]
