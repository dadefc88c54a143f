package testlab

import (
	"context"
	"io"
	"net"
	"net/http"
)

// Get asks a daemon at a "unix" or "tcp" address. The status is 0 if nothing answers there.
func Get(t T, network, address, path string) (status int, body string) {
	t.Helper()
	client := http.Client{Timeout: Patience, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, address)
		},
	}}
	response, err := client.Get("http://localhost" + path)
	if err != nil {
		return 0, err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	return response.StatusCode, string(data)
}
