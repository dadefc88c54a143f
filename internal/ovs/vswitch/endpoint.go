package vswitch

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

const defaultPort = "6640"

// endpoint is a parsed Options.Endpoint.
type endpoint struct {
	scheme  string // unix, tcp or ssl
	address string // an absolute path, or host:port
}

// Validate reports options with which no connection could ever be made.
func (o Options) Validate() error {
	_, err := o.endpoint()
	return err
}

func (o Options) endpoint() (endpoint, error) {
	e, err := o.parseEndpoint()
	if err != nil {
		return e, fmt.Errorf("OVSDB endpoint %q: %w", o.Endpoint, err)
	}
	return e, nil
}

func (o Options) parseEndpoint() (endpoint, error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(o.Endpoint), ":")
	scheme = strings.ToLower(scheme)
	switch {
	case rest == "" || scheme != "unix" && scheme != "tcp" && scheme != "ssl":
		return endpoint{}, errors.New("write unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT")
	case scheme == "unix":
		if !filepath.IsAbs(rest) {
			rest = filepath.Join(o.runDir(), rest) // as Open vSwitch's tools read it
		}
		path, err := filepath.Abs(rest)
		return endpoint{scheme, path}, err
	case scheme == "ssl" && o.TLS == nil:
		return endpoint{}, errors.New("ssl: needs a key, a certificate and a CA certificate")
	}
	if !strings.Contains(rest, ":") || strings.HasSuffix(rest, "]") {
		rest += ":" + defaultPort
	}
	host, port, err := net.SplitHostPort(rest)
	if err != nil || host == "" || strings.ContainsAny(host, "/?#, ") {
		return endpoint{}, errors.New("write one HOST:PORT, with an IPv6 address in brackets")
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return endpoint{}, errors.New("the port must be a number from 1 to 65535")
	}
	return endpoint{scheme, rest}, nil
}

func (o Options) runDir() string {
	return cmp.Or(o.RunDir, os.Getenv("OVS_RUNDIR"), "/var/run/openvswitch")
}

func (e endpoint) String() string { return e.scheme + ":" + e.address }

// passive returns the Manager target that listens on a tcp: endpoint.
func (e endpoint) passive() string {
	i := strings.LastIndexByte(e.address, ':')
	return "ptcp:" + e.address[i+1:] + ":" + e.address[:i]
}
