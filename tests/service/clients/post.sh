each=(--http2 --silent --show-error --write-out '\n' --data "$2" "$1")
curl "${each[@]}" --next "${each[@]}" --header 'Transfer-Encoding: chunked' --next "${each[@]}"
