"""The pages: a new operator's, a programme's and a partner's. Each is a function from a visit to a page."""
