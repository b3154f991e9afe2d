"""The invented emitters of `pulseid demo`. They share one band, so that they overlap."""

from pulseid.sim.emitters import Emitter, Mode

KNOWN = (
    Emitter("demo-albatross", (Mode(9410e6, 500e3, (1200,)),)),
    Emitter(
        "demo-cormorant",
        (Mode(9060e6, 820e3, (6500,), pri_type="stagger", pri_factors=(0.85, 1.12, 0.95, 1.08)),),
    ),
    Emitter("demo-fulmar", (Mode(9230e6, 360e3, (2400,), "hop", (-36e6, -12e6, 12e6, 36e6)),)),
    Emitter(
        "demo-gannet",
        (Mode(9550e6, 1150e3, (14000,), "agile", (-40e6, 40e6), "jitter", (0.88, 1.12)),),
    ),
    Emitter("demo-petrel", (Mode(9375e6, 650e3, (800, 1900)),)),
    Emitter("demo-skua", (Mode(8960e6, 430e3, (3600,)),), scan_s=2.5, beam_share=0.6),
)
STRANGER = Emitter(
    "demo-tern", (Mode(9140e6, 290e3, (9000,), pri_type="stagger", pri_factors=(0.9, 1.1)),)
)
# It joins after the story, and is left for the operator to name.
LATECOMER = Emitter("demo-latecomer", (Mode(9470e6, 1500e3, (22000,), "hop", (-9e6, 9e6)),))
