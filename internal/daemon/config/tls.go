package config

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"
)

// TLS reads the files for an ssl: ovsdb_connection. For another kind of connection it returns nil, nil.
func (o OVS) TLS() (*tls.Config, error) {
	if !strings.HasPrefix(o.OVSDBConnection, "ssl:") {
		return nil, nil
	}
	return ovsdbTLS("ovs", pemFile{"ssl_key_file", o.SSLKeyFile}, pemFile{"ssl_cert_file", o.SSLCertFile}, pemFile{"ssl_ca_cert_file", o.SSLCACertFile})
}

// pemFile is a file, and the option that names it.
type pemFile struct{ option, path string }

func ovsdbTLS(group string, key, certificate, authority pemFile) (*tls.Config, error) {
	if key.path == "" || certificate.path == "" || authority.path == "" {
		return nil, fmt.Errorf("an ssl: connection needs %s, %s and %s in [%s]", key.option, certificate.option, authority.option, group)
	}
	cert, err := tls.LoadX509KeyPair(certificate.path, key.path)
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", certificate.option, key.option, err)
	}
	pem, err := os.ReadFile(authority.path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", authority.option, err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s: %s holds no certificate in PEM form", authority.option, authority.path)
	}
	return &tls.Config{
		MinVersion:   tls.VersionTLS12,
		Certificates: []tls.Certificate{cert},
		// Certificates from ovs-pki name no host, so the chain is checked below and the name is not.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			opts := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
			for _, c := range state.PeerCertificates[1:] {
				opts.Intermediates.AddCert(c)
			}
			_, err := state.PeerCertificates[0].Verify(opts)
			return err
		},
	}, nil
}
