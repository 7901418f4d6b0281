"""Where frames come from: cameras (`drivers`), stored inputs (`files`), and the types that both share."""
