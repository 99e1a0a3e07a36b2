"""Rewrites the generated files: python -m dashboards.generator"""

from dashboards.generator.files import generated

for path, text in generated().items():
    path.write_text(text, encoding="utf-8", newline="\n")
    print(path)
