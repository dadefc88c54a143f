package testlab

import (
	"context"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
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

// Metric returns the value of a series, such as `name{label="x"}`, from a daemon's control socket.
// It is empty if there is no such series, or no answer.
func Metric(t T, socket, series string) string {
	t.Helper()
	_, body := Get(t, "unix", socket, "/metrics")
	_, rest, _ := strings.Cut(body, "\n"+series+" ")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// Accepts reports whether a server takes connections at an address.
func Accepts(network, address string) bool {
	conn, err := net.Dial(network, address)
	return err == nil && conn.Close() == nil
}

// FreePort returns a TCP port of 127.0.0.1 that nothing listens on.
func FreePort(t T) string {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	Check(t, err)
	defer func() { _ = l.Close() }()
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
}
