package metadata

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/l2agent/l2agent/extensions/nova"
	"github.com/l2agent/l2agent/internal/testlab"
)

// FuzzRequest holds that whatever a guest sends, Nova gets at most one request, and that in the guest's own name.
func FuzzRequest(f *testing.F) {
	f.Add([]byte("GET /latest/meta-data/%2e%2e/?a=b HTTP/1.1\r\nHost: x\r\nX-Instance-ID: other\r\nX-Metadata-Provider: lb\r\n\r\n"))
	f.Add([]byte("POST /password HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n"))
	f.Add([]byte("GET http://other.example//a HTTP/1.0\r\nContent-Length: 18\r\n\r\nGET / HTTP/1.1\r\n\r\n"))
	f.Fuzz(func(t *testing.T, raw []byte) {
		testlab.BoundAllocations(t, len(raw))
		request, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(raw)))
		if err != nil {
			return
		}
		limits := timeouts{connect: time.Minute, server: time.Minute, client: time.Minute}
		n, _ := nova.New(nova.Settings{Protocol: "http", Host: "nova.example", Port: 8775}, limits.connect, limits.server)
		var serving sync.WaitGroup
		n.Transport.DialContext = func(_ context.Context, _, address string) (net.Conn, error) {
			if address != n.Address {
				t.Errorf("the request is for %s", address)
			}
			near, far := net.Pipe()
			serving.Go(func() { playNova(t, far) })
			return near, nil
		}
		p := &proxy{
			nova: n, timeouts: limits, rates: &rateSettings{}, log: logrus.NewEntry(logrus.New()),
			unreachable: problem{report: func(error) {}}, wrongSecret: problem{report: func(error) {}},
			identify: func(string, netip.Addr) (caller, *refusal) {
				return caller{Identity: nova.Identity{Instance: "vm", Project: "project"}}, nil
			},
		}
		if refused := p.serve(httptest.NewRecorder(), request, origin{address: netip.MustParseAddr("192.0.2.10")}); refused != nil && p.unreachable.failing {
			t.Errorf("a guest has made Nova seem down: %v", refused)
		}
		n.Transport.CloseIdleConnections()
		serving.Wait()
	})
}

func playNova(t *testing.T, conn net.Conn) {
	defer conn.Close()
	in := bufio.NewReader(conn)
	request, err := http.ReadRequest(in)
	if err == nil {
		_, err = io.Copy(io.Discard, request.Body)
	}
	if err != nil || in.Buffered() > 0 {
		t.Errorf("Nova gets %d bytes too many, or cannot read the request: %v", in.Buffered(), err)
		return
	}
	for name, want := range map[string]string{"X-Instance-Id": "vm", "X-Tenant-Id": "project", "X-Forwarded-For": "192.0.2.10", "X-Metadata-Provider": ""} {
		if got := strings.Join(request.Header[name], ","); got != want {
			t.Errorf("Nova gets %s: %s", name, got)
		}
	}
	_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
}

func FuzzPortAddresses(f *testing.F) {
	f.Add("02:00:00:00:00:0a 192.0.2.10 2001:db8::1 nonsense")
	f.Fuzz(func(t *testing.T, text string) {
		testlab.BoundAllocations(t, len(text))
		row := &bindingRow{MAC: strings.Split(text, ",")}
		_, hasMAC := row.firstMAC()
		for address := range row.addresses() {
			if !address.IsValid() {
				t.Errorf("an invalid address; there is a MAC: %t", hasMAC)
			}
		}
	})
}
