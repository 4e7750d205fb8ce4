"""From formulas to the sums and counts that they need, and on to text for both fast back ends."""
