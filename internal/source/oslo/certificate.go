package oslo

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/l2agent/l2agent/internal/base/clienttls"
	"github.com/l2agent/l2agent/internal/daemon/config"
)

var errCertificate = errors.New("the broker's certificate is refused")

// tlsConfig returns nil when TLS is off. As in oslo.messaging, the certificate is checked only against
// ssl_ca_file.
func tlsConfig(opts config.Rabbit, host string) (*tls.Config, error) {
	if !opts.SSL {
		return nil, nil //nolint:nilnil // see above
	}
	c, err := clienttls.Load(
		clienttls.File{Option: "ssl_ca_file", Path: opts.SSLCAFile},
		clienttls.File{Option: "ssl_cert_file", Path: opts.SSLCertFile},
		clienttls.File{Option: "ssl_key_file", Path: opts.SSLKeyFile})
	if err != nil {
		return nil, fmt.Errorf("[oslo_messaging_rabbit] %w", err)
	}
	c.ServerName = host
	c.MinVersion = opts.SSLMinVersion
	c.InsecureSkipVerify = true // VerifyConnection checks what the operator asked for.
	if opts.SSLCAFile == "" {
		return c, nil
	}
	var name string
	if opts.SSLEnforceHostnameVerification {
		name = host
	}
	c.VerifyConnection = func(state tls.ConnectionState) error { return verifyBroker(state.PeerCertificates, c.RootCAs, name) }
	return c, nil
}

// verifyBroker checks what a broker has shown and, unless host is empty, that it is that host's.
func verifyBroker(shown []*x509.Certificate, roots *x509.CertPool, host string) error {
	chains, err := clienttls.VerifyChain(shown, roots)
	if err != nil {
		return fmt.Errorf("%w: %w; renew it, or put its authority in [oslo_messaging_rabbit] ssl_ca_file", errCertificate, err)
	}
	leaf := shown[0]
	// A certificate that is itself in ssl_ca_file needs no name to tell it from others.
	pinned := slices.ContainsFunc(chains, func(chain []*x509.Certificate) bool { return len(chain) == 1 })
	if host == "" || pinned || isFor(leaf, host) {
		return nil
	}
	return fmt.Errorf("%w: it is for %q, not for %s; use such a name in transport_url, or have the certificate name this one, "+
		"or set [oslo_messaging_rabbit] ssl_enforce_hostname_verification = false, as older releases of oslo.messaging do by default",
		errCertificate, strings.Join(namesIn(leaf), ", "), host)
}

// isFor falls back on the common name of a certificate that lists no host names, as OpenSSL does and Go does not.
func isFor(cert *x509.Certificate, host string) bool {
	named := x509.Certificate{DNSNames: hostNamesIn(cert), IPAddresses: cert.IPAddresses}
	return named.VerifyHostname(host) == nil || slices.Contains(named.DNSNames, host)
}

func hostNamesIn(cert *x509.Certificate) []string {
	if len(cert.DNSNames) == 0 {
		return []string{cert.Subject.CommonName}
	}
	return cert.DNSNames
}

func namesIn(cert *x509.Certificate) []string {
	names := slices.Clone(hostNamesIn(cert))
	for _, address := range cert.IPAddresses {
		names = append(names, address.String())
	}
	return names
}

// CheckCertificates returns the refusal of each broker whose certificate would be refused, also of those that only a
// failover would reach. A broker that does not answer is passed over.
func CheckCertificates(ctx context.Context, cfg *config.Config) error {
	brokers, _, err := parseURL(cfg.RPC.TransportURL)
	if err != nil || !cfg.Rabbit.SSL {
		return err
	}
	refusals := make([]error, len(brokers))
	var checks sync.WaitGroup
	for i, to := range brokers {
		checks.Go(func() {
			if err := tryHandshake(ctx, cfg.Rabbit, to); errors.Is(err, errCertificate) {
				refusals[i] = fmt.Errorf("broker %s: %w", to, err)
			}
		})
	}
	checks.Wait()
	return errors.Join(refusals...)
}

func tryHandshake(ctx context.Context, opts config.Rabbit, to broker) error {
	secure, err := tlsConfig(opts, to.host)
	if err != nil {
		return err
	}
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: handshakeTimeout}, Config: secure}
	conn, err := dialer.DialContext(ctx, "tcp", to.String())
	if err != nil {
		return err
	}
	return conn.Close()
}
