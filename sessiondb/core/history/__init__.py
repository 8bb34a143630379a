"""The tree of entries that a session and its forks share.

A session sees the entries on the paths from its tips to the root: the tips of its branches, and the loose tips where
branches once were. So a fork copies only tips, a trim drops the loose ones, and what no tip reaches is garbage.
"""
