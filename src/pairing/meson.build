subdir('websocket')
subdir('protocol')
subdir('relay')
subdir('commands')
