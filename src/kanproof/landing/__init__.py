"""The merge queue, which tests hand-ins and moves the base.

`queue` gives each card to a `branch_queue`. That builds a merge commit (`candidates`) and tests it
(`evaluate`). The card is then sent back, held for a person (`findings`) or landed (`move_base`, or
`pulls` on a forge). `preflight` runs before any card starts, and `deploy` after cards land.
"""
