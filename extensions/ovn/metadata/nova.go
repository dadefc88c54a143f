package metadata

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"time"

	"github.com/l2agent/l2agent/extensions"
)

// nova is the way to Nova's metadata service. It is safe for concurrent use.
type nova struct {
	scheme, address string
	secret          []byte
	transport       *http.Transport
}

func newNova(s novaSettings, t timeouts) (*nova, error) {
	n := &nova{scheme: s.protocol, address: net.JoinHostPort(s.host, strconv.Itoa(s.port)), secret: []byte(s.secret)}
	n.transport = &http.Transport{
		DialContext: (&net.Dialer{Timeout: t.connect}).DialContext, TLSHandshakeTimeout: t.connect, ResponseHeaderTimeout: t.server,
		MaxIdleConnsPerHost: 8, IdleConnTimeout: 30 * time.Second, MaxResponseHeaderBytes: 64 << 10, DisableCompression: true,
	}
	var err error
	if s.protocol == "https" {
		n.transport.TLSClientConfig, err = s.tls()
	}
	return n, err
}

func (s novaSettings) tls() (*tls.Config, error) {
	if (s.cert == "") != (s.key == "") {
		return nil, errors.New("nova_client_cert and nova_client_priv_key go together; set both or neither")
	}
	ca := extensions.PEMFile{Option: "auth_ca_cert"}
	if !s.insecure {
		ca.Path = s.caCert
	}
	config, err := extensions.ClientTLS(ca,
		extensions.PEMFile{Option: "nova_client_cert", Path: s.cert},
		extensions.PEMFile{Option: "nova_client_priv_key", Path: s.key})
	if err != nil {
		return nil, err
	}
	config.InsecureSkipVerify = s.insecure
	return config, nil
}

// ask builds a new request from the method, path, query and body of a guest's. None of its headers is
// taken over, as Nova believes several of them. Redirects are not followed.
func (n *nova) ask(ctx context.Context, guest *http.Request, body []byte, from netip.Addr, who identity) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, guest.Method, "", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.URL = &url.URL{Scheme: n.scheme, Host: n.address, Path: guest.URL.Path, RawPath: guest.URL.RawPath, RawQuery: guest.URL.RawQuery}
	// A server that left a body unread, or sent one for HEAD, would have answers paired with the wrong guests.
	request.Close = len(body) > 0 || guest.Method != http.MethodGet
	signature := hmac.New(sha256.New, n.secret)
	signature.Write([]byte(who.instance))
	request.Header = http.Header{
		"X-Forwarded-For":         {from.String()},
		"X-Instance-ID":           {who.instance},
		"X-Tenant-ID":             {who.project},
		"X-Instance-ID-Signature": {hex.EncodeToString(signature.Sum(nil))},
	}
	return n.transport.RoundTrip(request)
}
