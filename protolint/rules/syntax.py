"""What the parser reports."""

from protolint.findings import Severity
from protolint.rules.base import describe

describe(
    "P101",
    "invalid-syntax",
    Severity.ERROR,
    """The text does not follow the format.

    A field is `name: value`, `name { ... }` or `name: [a, b]`. Values are literals.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - layer { name: "pool" type: "Pooling" bottom: "data" top: "out"
    -   pooling_param { kernel_size: 4 / 2 } }
    + layer { name: "pool" type: "Pooling" bottom: "data" top: "out"
    +   pooling_param { kernel_size: 2 } }
    ```
    """,
)

describe(
    "P102",
    "unbalanced-brackets",
    Severity.ERROR,
    """A bracket is missing, spare or of the wrong kind.

    Caffe notices only where the text stops making sense, often much later. The place that
    is reported here is worked out from the indentation.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - layer { name: "relu" type: "ReLU" bottom: "data" top: "out"
    + layer { name: "relu" type: "ReLU" bottom: "data" top: "out" }
    ```
    """,
)

describe(
    "P103",
    "missing-colon",
    Severity.ERROR,
    """A value is not introduced by a colon.

    Only a block may go without one, and `=` never stands for it.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - layer { name: "pool" type: "Pooling" bottom: "data" top: "out"
    -   pooling_param { kernel_size = 2 } }
    + layer { name: "pool" type: "Pooling" bottom: "data" top: "out"
    +   pooling_param { kernel_size: 2 } }
    ```
    """,
)

describe(
    "P104",
    "unterminated-string",
    Severity.ERROR,
    """A string lacks its closing quote.

    A string ends on the line where it starts.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - layer { name: "relu" type: "ReLU" bottom: "data" top: "out }
    + layer { name: "relu" type: "ReLU" bottom: "data" top: "out" }
    ```
    """,
)

describe(
    "P105",
    "run-together-fields",
    Severity.ERROR,
    """A value runs into the name of the next field.

    This happens when line breaks are lost in copying.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - layer { name: "pool" type: "Pooling" bottom: "data" top: "out"
    -   pooling_param { pool: MAXkernel_size: 2stride: 2 } }
    + layer { name: "pool" type: "Pooling" bottom: "data" top: "out"
    +   pooling_param { pool: MAX kernel_size: 2 stride: 2 } }
    ```
    """,
)

describe(
    "P106",
    "foreign-comment",
    Severity.ERROR,
    """A comment is written in another language's style.

    Only `#` starts a comment.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - // One image at a time.
    + # One image at a time.
    ```
    """,
)

describe(
    "P107",
    "template-placeholder",
    Severity.ERROR,
    """The file is a template, with a placeholder where a value belongs.

    Caffe cannot read it until that is filled in, so nothing else is reported. Exclude
    templates in the configuration, and check the files made from them.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - layer { name: "pool" type: "Pooling" bottom: "data" top: "out"
    -   pooling_param { kernel_size: ${SIZE} } }
    + layer { name: "pool" type: "Pooling" bottom: "data" top: "out"
    +   pooling_param { kernel_size: 2 } }
    ```
    """,
)

describe(
    "P108",
    "merge-conflict",
    Severity.ERROR,
    """The file holds the markers of a merge conflict.

    Nothing else is reported until they are gone.

    ```diff
    - <<<<<<< HEAD
      name: "ours"
    - =======
    - name: "theirs"
    - >>>>>>> main
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    ```
    """,
)

describe(
    "P201",
    "curly-quotes",
    Severity.ERROR,
    """A string is in typographic quotes.

    Web pages and word processors put them in. Caffe takes only straight ones.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - layer { name: "relu" type: “ReLU” bottom: "data" top: "out" }
    + layer { name: "relu" type: "ReLU" bottom: "data" top: "out" }
    ```
    """,
)

describe(
    "P202",
    "odd-space",
    Severity.ERROR,
    """A no-break, ideographic or invisible space stands outside a string or comment.

    Caffe accepts only ASCII there. Text copied from a web page is often indented with U+00A0.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - \u00a0\u00a0layer { name: "relu" type: "ReLU" bottom: "data" top: "out" }
    +   layer { name: "relu" type: "ReLU" bottom: "data" top: "out" }
    ```
    """,
)

describe(
    "P203",
    "look-alike-character",
    Severity.ERROR,
    """A full-width character or a dash stands for an ASCII one.

    Input methods and word processors put them in.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - layer { name: "pool" type: "Pooling" bottom: "data" top: "out"
    -   pooling_param { kernel_size： 2 } }
    + layer { name: "pool" type: "Pooling" bottom: "data" top: "out"
    +   pooling_param { kernel_size: 2 } }
    ```
    """,
)

describe(
    "P204",
    "byte-order-mark",
    Severity.ERROR,
    """The file starts with a byte-order mark.

    Some Windows editors add this invisible character to UTF-8 files. Caffe rejects it.

    ```diff
    - \ufeffname: "tiny"
    + name: "tiny"
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    ```
    """,
)

describe(
    "P205",
    "comment-hides-text",
    Severity.WARNING,
    """A comment runs on past a lone carriage return.

    Only LF ends a comment. In a file with classic Mac line ends, Caffe silently skips all
    that follows the first `#`.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - # Ends here.\rlayer { name: "relu" type: "ReLU" bottom: "data" top: "out" }
    + # Ends here.
    + layer { name: "relu" type: "ReLU" bottom: "data" top: "out" }
    ```
    """,
)

describe(
    "P206",
    "not-text",
    Severity.ERROR,
    """The file is not plain text.

    It is saved as UTF-16, as PowerShell's `>` does, or holds NUL bytes, or is the web page
    that showed the file.

    ```diff
    - <!DOCTYPE html>
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    ```
    """,
)

describe(
    "P301",
    "limit-exceeded",
    Severity.ERROR,
    """The file is past one of protolint's limits.

    Among them are 10 MB of text, blocks nested 100 deep, 50,000 layers and 50,000 findings.

    ```diff
      layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    - a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{
    - a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{
    - a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{a{
    + layer { name: "relu" type: "ReLU" bottom: "data" top: "out" }
    ```
    """,
)
