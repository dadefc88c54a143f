package config

import (
	"crypto/tls"
	"fmt"
	"strings"

	"github.com/l2agent/l2agent/internal/base/clienttls"
)

// TLS reads the files for an ssl: ovsdb_connection. For another kind of connection it returns nil, nil.
func (o OVS) TLS() (*tls.Config, error) {
	if !strings.HasPrefix(o.OVSDBConnection, "ssl:") {
		return nil, nil
	}
	return ovsdbTLS("ovs",
		clienttls.File{Option: "ssl_ca_cert_file", Path: o.SSLCACertFile},
		clienttls.File{Option: "ssl_cert_file", Path: o.SSLCertFile},
		clienttls.File{Option: "ssl_key_file", Path: o.SSLKeyFile})
}

// TLS reads the files for the ssl: endpoints. If there is none, it returns nil, nil.
func (d OVNDatabase) TLS() (*tls.Config, error) {
	if !d.usesTLS() {
		return nil, nil
	}
	return ovsdbTLS("ovn",
		clienttls.File{Option: d.prefix + "ca_cert", Path: d.CACert},
		clienttls.File{Option: d.prefix + "certificate", Path: d.Certificate},
		clienttls.File{Option: d.prefix + "private_key", Path: d.PrivateKey})
}

func ovsdbTLS(group string, ca, certificate, key clienttls.File) (*tls.Config, error) {
	if ca.Path == "" || certificate.Path == "" || key.Path == "" {
		return nil, fmt.Errorf("an ssl: connection needs %s, %s and %s in [%s]", key.Option, certificate.Option, ca.Option, group)
	}
	c, err := clienttls.Load(ca, certificate, key)
	if err != nil {
		return nil, err
	}
	// Certificates from ovs-pki name no host, so the chain is checked and the name is not.
	c.InsecureSkipVerify = true
	c.VerifyConnection = func(state tls.ConnectionState) error {
		_, err := clienttls.VerifyChain(state.PeerCertificates, c.RootCAs)
		return err
	}
	return c, nil
}

// TLS reads the files for https: addresses.
func (n Nova) TLS() (*tls.Config, error) {
	c, err := clienttls.Load(
		clienttls.File{Option: "cafile", Path: n.CAFile},
		clienttls.File{Option: "certfile", Path: n.CertFile},
		clienttls.File{Option: "keyfile", Path: n.KeyFile})
	if err != nil {
		return nil, fmt.Errorf("[nova] %w", err)
	}
	c.InsecureSkipVerify = n.Insecure
	return c, nil
}
