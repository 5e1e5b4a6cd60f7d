package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
)

func main() {
	whole := func() io.Reader { return strings.NewReader(os.Args[2]) }
	chunked := io.MultiReader(whole())
	for _, body := range []io.Reader{whole(), chunked, whole()} {
		response, err := http.Post(os.Args[1], "application/json", body)
		if err != nil {
			log.Fatal(err)
		}
		if _, err := io.Copy(os.Stdout, response.Body); err != nil {
			log.Fatal(err)
		}
		response.Body.Close()
		fmt.Println()
	}
}
