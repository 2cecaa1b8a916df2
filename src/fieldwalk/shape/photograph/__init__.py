"""The depth of a photograph, from samples of its `regions`.

Each atom's `features` give the probabilities of its `roles`: ground, object, backdrop or sky. Those and the straight
edges place the `camera`, and the `layout` of a room or a street. For each sample of the regions, `surfaces` draws the
roles and orientations of a scene, and `depths` joins its surfaces up. `relief` runs these steps and sums the scenes up.

Each step takes the draws of those before it as given, so nothing is fed back to the regions.
"""
