from .node.handlers import add_handlers as add_handlers
from .server.builder import serve as serve
