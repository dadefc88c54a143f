package config

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"
)

// TLS reads the files for an ssl: ovsdb_connection. For another kind of connection it returns nil, nil.
func (o OVS) TLS() (*tls.Config, error) {
	if !strings.HasPrefix(o.OVSDBConnection, "ssl:") {
		return nil, nil
	}
	if o.SSLKeyFile == "" || o.SSLCertFile == "" || o.SSLCACertFile == "" {
		return nil, errors.New("an ssl: connection needs ssl_key_file, ssl_cert_file and ssl_ca_cert_file in [ovs]")
	}
	cert, err := tls.LoadX509KeyPair(o.SSLCertFile, o.SSLKeyFile)
	if err != nil {
		return nil, fmt.Errorf("ssl_cert_file and ssl_key_file: %w", err)
	}
	pem, err := os.ReadFile(o.SSLCACertFile)
	if err != nil {
		return nil, fmt.Errorf("ssl_ca_cert_file: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("ssl_ca_cert_file: %s holds no certificate in PEM form", o.SSLCACertFile)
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
