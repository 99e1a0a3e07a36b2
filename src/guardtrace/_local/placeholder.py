"""What a mask leaves in place of a value, such as `[Email_1]`."""

import re
from typing import Final

PLACEHOLDER: Final = re.compile(r"\[(\w{1,64})_([0-9]{1,9})\]")
"""The groups are the label and the number."""
