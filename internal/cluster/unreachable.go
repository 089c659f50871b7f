package cluster

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"unicode"

	"github.com/twmb/franz-go/pkg/kerr"
)

// unreachable words the failure of a task's first request, with the setting that is most likely wrong.
func (c *Client) unreachable(err error) error {
	if _, ok := errors.AsType[*credentialError](err); ok {
		return fmt.Errorf("cannot sign in to Kafka at %s: %w", c.bootstrap, err)
	}
	if finding := c.security.wrongProtocol(err); finding != "" {
		return fmt.Errorf("cannot reach Kafka at %s: %s", c.bootstrap, finding)
	}
	return fmt.Errorf("cannot reach Kafka at %s: %w; %s", c.bootstrap, err, c.security.advice(err))
}

// wrongProtocol returns what to say in place of err if the port speaks something else, or "". Such an
// error only tells of a bad length or a closed connection, and franz-go has no types for most of them.
func (s security) wrongProtocol(err error) string {
	says := func(text string) bool { return strings.Contains(err.Error(), text) }
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case says("tls alert record"):
		return "the port expects TLS; set security.protocol to SSL or SASL_SSL in --command-config"
	case notTLS, says("immediately after a dial"):
		return "the port does not answer in TLS; check the port in --bootstrap-server, or set security.protocol to PLAINTEXT or SASL_PLAINTEXT in --command-config"
	case says("is SASL missing"):
		protocol := "SASL_PLAINTEXT"
		if s.tls != nil {
			protocol = "SASL_SSL"
		}
		return "it closed the connection, as a listener that expects SASL does, or a controller; set security.protocol=" + protocol +
			" and sasl.mechanism in --command-config, or give a broker's port in --bootstrap-server"
	case errors.Is(err, kerr.IllegalSaslState):
		return "the listener does not use SASL; check the port in --bootstrap-server, or set security.protocol to PLAINTEXT or SSL in --command-config"
	case says("response size"):
		return "the port does not answer in Kafka's protocol; check the port in --bootstrap-server"
	}
	return ""
}

func (s security) advice(err error) string {
	_, wrongName := errors.AsType[x509.HostnameError](err)
	_, invalid := errors.AsType[x509.CertificateInvalidError](err)
	network, _ := errors.AsType[*net.OpError](err)
	closed := errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
	switch {
	case wrongName:
		return "use a name from the certificate in --bootstrap-server, or set ssl.endpoint.identification.algorithm to nothing in --command-config"
	case isUntrusted(err):
		return "give the broker's CA as ssl.truststore.location in --command-config"
	case invalid:
		return "check the broker's certificate, this machine's clock, and ssl.truststore.location in --command-config"
	case network != nil && network.Op == "remote error" && strings.Contains(network.Err.Error(), "certificate"):
		return "the broker wants a client certificate that it trusts: check ssl.keystore.location in --command-config"
	case network != nil && network.Op == "dial":
		return "check --bootstrap-server, and that the broker is up"
	case s.sasl != nil && errors.Is(err, kerr.UnsupportedSaslMechanism):
		return "the listener does not enable " + s.sasl.Name() + ": check sasl.mechanism in --command-config, and the port in --bootstrap-server"
	case s.sasl != nil && errors.Is(err, kerr.SaslAuthenticationFailed):
		switch s.sasl.Name() {
		case oauthMechanism:
			return "the broker refused the token: check the scope and extensions in --command-config, and the audience and issuer that the broker expects"
		case mskMechanism:
			return "check that the AWS user or role is allowed kafka-cluster:Connect"
		}
		return "check the username and password of sasl.jaas.config in --command-config"
	case strings.Contains(err.Error(), "cannot determine the region"):
		return "set AWS_REGION to the cluster's region"
	case closed && s.tls != nil:
		return "check --bootstrap-server, and security.protocol and ssl.keystore.location in --command-config"
	}
	return "check that --bootstrap-server is a Kafka broker's host and port, and security.protocol in --command-config"
}

func isUntrusted(err error) bool {
	_, unknown := errors.AsType[x509.UnknownAuthorityError](err)
	_, noRoots := errors.AsType[x509.SystemRootsError](err)
	return unknown || noRoots
}

// oneLine makes another server's words fit for an error.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) }), " ")
}
