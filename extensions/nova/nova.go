// Package nova asks Nova's metadata service on behalf of guests, for the extensions of both agents.
package nova

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/l2agent/l2agent/extensions"
)

// ErrNoSecret is the problem of Settings without a Secret.
var ErrNoSecret = errors.New("metadata_proxy_shared_secret is empty, so whoever reaches Nova can sign as any instance; set it here and in Nova")

// The limits for a guest's request. The largest thing that Nova accepts is a password of 1 KiB.
const (
	MaxHeaderBytes = 16 << 10
	MaxBodyBytes   = 64 << 10
)

// Client is the way to the service. It is safe for concurrent use.
type Client struct {
	// Address is the service's host and port.
	Address   string
	Transport *http.Transport

	scheme string
	secret []byte
}

// Identity is whom Nova is asked about.
type Identity struct{ Instance, Project string }

// Valid reports whether there is an instance, and whether both ids can stand in a header.
func (i Identity) Valid() bool {
	return i.Instance != "" && !strings.ContainsFunc(i.Instance+i.Project, func(r rune) bool { return r <= ' ' || r > '~' })
}

// New reads the files that the settings name. It connects to nothing. The second limit is for the start of an answer.
func New(s Settings, connect, answer time.Duration) (*Client, error) {
	n := &Client{scheme: s.Protocol, Address: net.JoinHostPort(s.Host, strconv.Itoa(s.Port)), secret: []byte(s.Secret)}
	n.Transport = &http.Transport{
		DialContext: (&net.Dialer{Timeout: connect}).DialContext, TLSHandshakeTimeout: connect, ResponseHeaderTimeout: answer,
		MaxIdleConnsPerHost: 8, IdleConnTimeout: 30 * time.Second, MaxResponseHeaderBytes: 64 << 10, DisableCompression: true,
	}
	var err error
	if s.Protocol == "https" {
		n.Transport.TLSClientConfig, err = s.tls()
	}
	return n, err
}

func (s Settings) tls() (*tls.Config, error) {
	if (s.Cert == "") != (s.Key == "") {
		return nil, errors.New("nova_client_cert and nova_client_priv_key go together; set both or neither")
	}
	ca := extensions.PEMFile{Option: "auth_ca_cert"}
	if !s.Insecure {
		ca.Path = s.CACert
	}
	config, err := extensions.ClientTLS(ca,
		extensions.PEMFile{Option: "nova_client_cert", Path: s.Cert},
		extensions.PEMFile{Option: "nova_client_priv_key", Path: s.Key})
	if err != nil {
		return nil, err
	}
	config.InsecureSkipVerify = s.Insecure
	return config, nil
}

// Ask builds a new request from the method, path, query and body of a guest's. None of its headers is
// taken over, as Nova believes several of them. Redirects are not followed.
func (n *Client) Ask(ctx context.Context, guest *http.Request, body []byte, from netip.Addr, who Identity) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, guest.Method, "", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.URL = &url.URL{Scheme: n.scheme, Host: n.Address, Path: guest.URL.Path, RawPath: guest.URL.RawPath, RawQuery: guest.URL.RawQuery}
	// A server that left a body unread, or sent one for HEAD, would have answers paired with the wrong guests.
	request.Close = len(body) > 0 || guest.Method != http.MethodGet
	signature := hmac.New(sha256.New, n.secret)
	signature.Write([]byte(who.Instance))
	request.Header = http.Header{
		"X-Forwarded-For":         {from.String()},
		"X-Instance-ID":           {who.Instance},
		"X-Tenant-ID":             {who.Project},
		"X-Instance-ID-Signature": {hex.EncodeToString(signature.Sum(nil))},
	}
	return n.Transport.RoundTrip(request)
}

// Relay passes an answer on to the guest, with no header of Nova's but those about its body. If the answer breaks
// off, it aborts the handler, as half of the user data must not pass for all of it.
func Relay(w http.ResponseWriter, answer *http.Response) {
	for _, name := range []string{"Content-Type", "Content-Length", "Content-Encoding"} {
		w.Header()[name] = answer.Header[name]
	}
	w.WriteHeader(answer.StatusCode)
	if _, err := io.Copy(w, answer.Body); err != nil {
		panic(http.ErrAbortHandler)
	}
}
