package main

import (
	"crypto/tls"
	"log/slog"

	"github.com/spf13/pflag"

	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/reload"
)

// certificateFlags name a server's certificate.
type certificateFlags struct {
	cert, key string
}

func (f *certificateFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.cert, "tls-cert", "", "require TLS, with the certificate chain in this PEM `file`")
	flags.StringVar(&f.key, "tls-key", "", "the PEM `file` with the key for --tls-cert")
}

// load returns nil if no certificate is given.
func (f *certificateFlags) load() (*reload.Value[tls.Certificate], error) {
	if (f.cert == "") != (f.key == "") {
		return nil, exit.Usagef("--tls-cert and --tls-key go together: give both")
	} else if f.cert == "" {
		return nil, nil
	}
	certificate, err := reload.Load(func(pem [][]byte, _ *tls.Certificate) (*tls.Certificate, error) {
		certificate, err := tls.X509KeyPair(pem[0], pem[1])
		return &certificate, err
	}, f.cert, f.key)
	if err != nil {
		return nil, exit.Usagef("--tls-cert %s and --tls-key %s: %w", f.cert, f.key, err)
	}
	return certificate, nil
}

// serverTLS gives each new connection the certificate as it is then.
func serverTLS(certificate *reload.Value[tls.Certificate]) *tls.Config {
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate.Get(), nil },
	}
}

// logReload returns a function that logs the outcome of reloading a flag's files.
func logReload(log *slog.Logger, flag string) func(error) {
	return func(err error) {
		if err != nil {
			log.Error("a changed file is not valid, so the last valid one stays in use", "flag", flag, "error", err)
		} else {
			log.Info("reloaded a changed file", "flag", flag)
		}
	}
}
