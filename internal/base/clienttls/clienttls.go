// Package clienttls turns the PEM files that options name into the settings of a TLS client.
package clienttls

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
)

// File is a PEM file. Errors begin with the name of its option.
type File struct{ Option, Path string }

// Load returns settings for TLS 1.2 or later that check the server's chain and name. Any path may be empty:
// without ca the system's authorities are trusted, without key it is read from the certificate's file, and
// without both the client shows no certificate.
func Load(ca, certificate, key File) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if certificate.Path != "" || key.Path != "" {
		pair, err := tls.LoadX509KeyPair(certificate.Path, cmp.Or(key.Path, certificate.Path))
		if err != nil {
			return nil, fmt.Errorf("%s and %s: %w", certificate.Option, key.Option, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if ca.Path == "" {
		return config, nil
	}
	pem, err := os.ReadFile(ca.Path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ca.Option, err)
	}
	config.RootCAs = x509.NewCertPool()
	if !config.RootCAs.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s: %s holds no certificate in PEM form", ca.Option, ca.Path)
	}
	return config, nil
}

// VerifyChain checks the certificates that a server has shown, but not the names in them, which crypto/tls
// cannot be told to leave out. It returns the chains that lead to roots.
func VerifyChain(shown []*x509.Certificate, roots *x509.CertPool) ([][]*x509.Certificate, error) {
	if len(shown) == 0 {
		return nil, errors.New("the server showed no certificate")
	}
	opts := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
	for _, cert := range shown[1:] {
		opts.Intermediates.AddCert(cert)
	}
	return shown[0].Verify(opts)
}
