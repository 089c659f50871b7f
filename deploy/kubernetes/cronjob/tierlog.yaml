archive: s3://backups/kafka
s3-region: us-east-1
