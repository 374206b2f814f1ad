"""The table, the HTML page and its charts. They read a report, and compute nothing."""
