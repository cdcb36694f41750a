"""Configs such as sites write for sr3, each for a meaning that its own examples do not show. Lines end at a `;`."""

READING = "broker amqp://reader@127.0.0.1/;"
RELAYING = READING + "post_broker amqp://relay@127.0.0.1/;"
POLLING = "post_broker amqp://feed@127.0.0.1/;"

SHARED = {
    "admin.conf": "declare env ROOT=/from/admin; feeder amqp://feeder@127.0.0.1/; declare source feed",
    "default.conf": "declare env ROOT=/data; mirror True; acceptUnmatched False; permDefault 640; expire 1h30m",
    "subscribe/rules.inc": "directory ${ROOT}/included; accept .*txt",
}
CONFIGS = {
    "subscribe/bare": READING + "directory ${ROOT}",
    "subscribe/included": READING + "include rules.inc; directory /rest",
    "subscribe/late_options": READING + "subtopic a.#; exchange xlate; topicPrefix v02.post; expire 5m; directory /a;"
    "accept .*txt; mirror True; strip 1; directory /b",
    "subscribe/variables": "queueName q_${BROKER_USER}.${PROGRAM}.${CONFIG}.${QUEUESHARE}; queueShare all;" + READING
    + "exchange xs_feed; directory /${PROGRAM}/${EXCHANGE}/${HOSTNAME}/${HOSTDIR}/${SOURCE}/${baseUrlPathLast}",
    "subscribe/shared_queue": READING + "queueShare team; exchangeSuffix radar; topic a.b.#; directory /with blank",
    "subscribe/no_prefix": READING + "exchange xa; exchangeSuffix b; topicPrefix None; subtopic a.#; topicPrefix x/y;"
    "subtopic *.b; directory /a",
    "subscribe/mqtt": "broker mqtt://reader@127.0.0.1/; exchange xpublic; subtopic a/+/#; exchange None;"
    "topicPrefix origin/a/wis2; subtopic #; directory /a",
    "subscribe/groups": READING + r"directory /${2}/${1}; accept .*/(\w+)\.(txt); directory /rest",
    "subscribe/groups_from_zero": READING + "sundew_compat_regex_first_match_is_zero on; directory /${1}/${0};"
    r"accept .*/(\w+)\.(txt); reject .*",
    "subscribe/bare_names": READING + r"directory /a; reject f\.txt; reject .*grib2 because of its size",
    "subscribe/strip_count": READING + "mirror on; directory /a; strip 1; accept .*txt; strip 3",
    "subscribe/strip_regex": READING + "mirror on; directory /a; strip /.*?/; accept .*txt; strip .*_",
    "subscribe/flatten": READING + "directory /a; flatten -; accept .*txt; mirror on; strip 1",
    "subscribe/base_dir": READING + "mirror on; baseDir /20270101/WXO-DD; directory /a",
    "subscribe/base_url": READING + "mirror on; baseUrl_relPath on; directory /a",
    "subscribe/file_options": READING + "directory /a; rename /no/effect; accept .*txt DESTFN=one; filename HEADFN;"
    "accept .*SACN.*; filename WHATFN; accept .*Regional.* NONE; accept .*SENDER.* SENDER; accept .*grib2 NONE:TIME",
    "subscribe/bulletins": READING + "directory /${T1}${T2}/${CCCC}/${GG}; accept .*SACN.*; reject .*",
    "subscribe/dates": READING + "varTimeOffset -3d; directory /${YYYYMMDD}/${%Y/%j}/"
    "${%o-1d12h%j}/${%o400d%j}/${%-2w%j}",
    "subscribe/limits": READING + "fileSizeMax 2k; byteRateMax 1mb; messageRateMax 0.5; messageCountMax 1k;"
    "fileEvents -delete,rmdir; fileEvents +rmdir; timeout 2m30s; nodupe_ttl on; instance 3; retry_ttl 1M;"
    "permDirDefault 750; timeCopy off; permCopy None; logDir /var/log; set sarracenia.moth.amqp.AMQP.logLevel debug;"
    "an_option_of_nobody 1; directory /a",
    "subscribe/old": READING + "messageAgeMax 10m; directory /a",
    "subscribe/old_files": READING + "fileAgeMax 1d; directory /a",
    "subscribe/exchange_source": READING + "sourceFromExchange on; directory /${SOURCE}",
    "subscribe/message_source": READING + "sourceFromMessage on; directory /${SOURCE}",
    "sarra/silent": READING + "directory /a",
    "sarra/web": RELAYING + "post_baseUrl http://127.0.0.1/pub; post_baseDir /www; directory ${PBD}/${%Y}/${SOURCE};"
    "post_exchange xa; post_exchangeSuffix b; header flavour=ours",
    "sarra/whole_path": RELAYING + "post_baseUrl http://127.0.0.1; topicPrefix v02.post; source me; directory /a",
    "sarra/sftp": RELAYING + "post_baseUrl sftp://me@127.0.0.1/a; directory /a/b; post_topicPrefix v02/post;"
    "post_format v02; post_exchangeSplit 2",
    "sarra/no_directory": RELAYING + "post_baseUrl file:/; post_baseDir /a; post_topicPrefix none",
    "sarra/mirrored_elsewhere": RELAYING + "download off; post_baseUrl http://127.0.0.1/copy/; strip 1",
    "sarra/upstream": RELAYING + "directory /a; post_baseDir /a",
    "shovel/plain": RELAYING + "exchange xa; post_exchange xb; reject .*grib2",
    "shovel/reshaped": RELAYING + "post_baseUrl http://127.0.0.1/copy/; strip 1; post_topicPrefix v02.post",
    "winnow/plain": RELAYING + "exchangeSuffix a; post_exchangeSuffix b",
    "sender/plain": READING + "sendTo sftp://me@127.0.0.1/; baseDir /data; directory /in",
    "sender/announcing": RELAYING + "sendTo ftp://me@127.0.0.1/; baseDir /; post_baseUrl http://127.0.0.1/;"
    "post_baseDir /www; mirror True; strip 1; directory /www/${SOURCE}; accept .*txt; mirror False",
    "watch/plain": POLLING + "path /a; post_baseUrl file:/a",
    "post/plain": POLLING + "post_baseUrl sftp://me@127.0.0.1/; post_baseDir /a; post_exchangeSuffix b",
    "poll/two_paths": POLLING + "pollUrl sftp://me@127.0.0.1/; path /a; path /b/${%Y}; reject .*grib2; accept .*txt;"
    "acceptUnmatched off; sleep 90",
    "poll/unmatched": "broker amqp://feed@127.0.0.1/; exchange xa; subtopic b; destination ftp://me@127.0.0.1/;"
    "accept .*txt; path /a; reject f.*; scheduled_interval 2m; sleep 30; inflight 30",
    "poll/web": POLLING + "pollUrl https://127.0.0.1/data; path /a; post_exchangeSuffix b; identity cod,md5;"
    "post_topicPrefix v02.post; source me; fileAgeMax 0",
    "poll/path_in_url": POLLING + "pollUrl sftp://me@127.0.0.1/data; path /data/a; rename /to/; accept .*",
    "poll/served_elsewhere": POLLING + "pollUrl sftp://me@127.0.0.1/; post_baseUrl https://127.0.0.1/x/;"
    "post_baseDir /data; path /data/a",
    "poll/stripped": POLLING + "pollUrl sftp://me@127.0.0.1/; post_baseUrl https://127.0.0.1/x/; path /data/a/b;"
    "strip 1; accept .*txt; strip .*/b/",
    "poll/stripped_below_base": POLLING + "pollUrl sftp://me@127.0.0.1/; post_baseUrl https://127.0.0.1/x/;"
    "post_baseDir /data; path /data/a/b; strip 9; accept .*txt; strip 2; flatten -",
}  # fmt: skip
