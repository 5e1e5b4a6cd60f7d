import sys
from urllib.request import urlopen

url, whole = sys.argv[1], sys.argv[2].encode()
chunked = iter([whole])
for body in whole, chunked, whole:
    with urlopen(url, body) as response:
        print(response.read().decode())
