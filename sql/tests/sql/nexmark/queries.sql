-- The questions of the Nexmark benchmark. DuckDB reads the same text, unless it has its own.

-- q0: every bid
SELECT auction, bidder, price, `dateTime`, extra FROM bid

-- q1: prices in another currency
SELECT auction, bidder, price * 0.908 AS euros, `dateTime`, extra FROM bid

-- q2: the bids for a few auctions
SELECT auction, price FROM bid WHERE auction % 123 = 0

-- q3: who sells in one category, in three states
SELECT p.name, p.city, p.state, a.id FROM person p JOIN auction a ON p.id = a.seller
WHERE p.state IN ('OR', 'ID', 'CA') AND a.category = 10

-- q4: the mean winning bid of each category
WITH winning AS (
  SELECT a.category, MAX(b.price) AS price FROM auction a JOIN bid b ON b.auction = a.id
  WHERE b.`dateTime` >= a.`dateTime` AND b.`dateTime` <= a.expires GROUP BY a.id, a.category)
SELECT category, AVG(price) AS mean FROM winning GROUP BY category
-- In DuckDB
WITH winning AS (
  SELECT a.category, MAX(b.price) AS price FROM auction a JOIN bid b ON b.auction = a.id
  WHERE b.dateTime BETWEEN a.dateTime AND a.expires GROUP BY a.id, a.category)
SELECT category, SUM(price) // COUNT(*) AS mean FROM winning GROUP BY category

-- q5: the auctions with the most bids in each sliding window
SELECT counts.auction, counts.bids
FROM (SELECT auction, window_start, window_end, COUNT(*) AS bids
      FROM TABLE(HOP(TABLE bid, DESCRIPTOR(`dateTime`), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
      GROUP BY window_start, window_end, auction) counts
JOIN (SELECT window_start, window_end, MAX(bids) AS most
      FROM (SELECT window_start, window_end, COUNT(*) AS bids
            FROM TABLE(HOP(TABLE bid, DESCRIPTOR(`dateTime`), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
            GROUP BY window_start, window_end, auction) again
      GROUP BY window_start, window_end) best
ON counts.window_start = best.window_start AND counts.window_end = best.window_end AND counts.bids >= best.most
-- In DuckDB
SELECT auction, COUNT(*) AS bids FROM (SELECT auction, epoch_ms(dateTime) // 2000 - back AS pane FROM bid, range(5) r(back))
GROUP BY auction, pane QUALIFY bids = MAX(bids) OVER (PARTITION BY pane)

-- q7: the highest bids of each ten seconds
SELECT b.auction, b.price, b.bidder, b.`dateTime`, b.extra FROM bid b
JOIN (SELECT window_end, MAX(price) AS highest FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(`dateTime`), INTERVAL '10' SECOND))
      GROUP BY window_start, window_end) w
ON b.price = w.highest AND b.`dateTime` >= w.window_end - INTERVAL '10' SECOND AND b.`dateTime` <= w.window_end
-- In DuckDB
SELECT b.auction, b.price, b.bidder, b.dateTime, b.extra FROM bid b
JOIN (SELECT time_bucket(INTERVAL 10 SECOND, dateTime) AS began, MAX(price) AS highest FROM bid GROUP BY 1) w
ON b.price = w.highest AND b.dateTime BETWEEN w.began AND w.began + INTERVAL 10 SECOND

-- q8: people who sold something in the window in which they joined
SELECT joined.id, joined.name, joined.window_start
FROM (SELECT id, name, window_start, window_end FROM TABLE(TUMBLE(TABLE person, DESCRIPTOR(`dateTime`), INTERVAL '10' SECOND))
      GROUP BY window_start, window_end, id, name) joined
JOIN (SELECT seller, window_start, window_end FROM TABLE(TUMBLE(TABLE auction, DESCRIPTOR(`dateTime`), INTERVAL '10' SECOND))
      GROUP BY window_start, window_end, seller) sold
ON sold.seller = joined.id AND sold.window_start = joined.window_start AND sold.window_end = joined.window_end
-- In DuckDB
SELECT DISTINCT p.id, p.name, time_bucket(INTERVAL 10 SECOND, p.dateTime) AS began FROM person p
JOIN auction a ON a.seller = p.id AND time_bucket(INTERVAL 10 SECOND, a.dateTime) = time_bucket(INTERVAL 10 SECOND, p.dateTime)

-- q9: the winning bid of each auction
SELECT id, itemName, description, initialBid, reserve, opened, expires, seller, category, about, auction, bidder, price, placed, extra
FROM (SELECT a.id, a.itemName, a.description, a.initialBid, a.reserve, a.`dateTime` AS opened, a.expires, a.seller, a.category,
        a.extra AS about, b.auction, b.bidder, b.price, b.`dateTime` AS placed, b.extra,
        ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.`dateTime`) AS place
      FROM auction a JOIN bid b ON b.auction = a.id AND b.`dateTime` >= a.`dateTime` AND b.`dateTime` <= a.expires) ranked
WHERE place = 1

-- q10: every bid, with its day and its minute
SELECT auction, bidder, price, `dateTime`, extra,
  DATE_FORMAT(`dateTime`, 'yyyy-MM-dd') AS on_day, DATE_FORMAT(`dateTime`, 'HH:mm') AS at_minute FROM bid

-- q11: the bids in each session of a bidder
SELECT bidder, COUNT(*) AS bids, SESSION_START(`dateTime`, INTERVAL '10' SECOND) AS began,
  SESSION_END(`dateTime`, INTERVAL '10' SECOND) AS ended
FROM bid GROUP BY bidder, SESSION(`dateTime`, INTERVAL '10' SECOND)
-- In DuckDB
SELECT bidder, COUNT(*) AS bids, MIN(dateTime) AS began, MAX(dateTime) + INTERVAL 10 SECOND AS ended
FROM (SELECT *, COUNT(*) FILTER (is_new) OVER (PARTITION BY bidder ORDER BY dateTime) AS number
      FROM (SELECT *, dateTime - LAG(dateTime) OVER (PARTITION BY bidder ORDER BY dateTime) > INTERVAL 10 SECOND AS is_new FROM bid))
GROUP BY bidder, number

-- q12: the bids of each bidder in windows of processing time
WITH arrived AS (SELECT bidder, PROCTIME() AS seen FROM bid)
SELECT bidder, COUNT(*) AS bids, window_start, window_end
FROM TABLE(TUMBLE(TABLE arrived, DESCRIPTOR(seen), INTERVAL '10' SECOND)) GROUP BY window_start, window_end, bidder
-- In DuckDB
SELECT bidder, COUNT(*) AS bids FROM bid GROUP BY bidder

-- q13: each bid with a row of a file
SELECT b.auction, b.bidder, b.price, b.`dateTime`, s.`value` FROM (SELECT *, PROCTIME() AS seen FROM bid) b
JOIN side_input FOR SYSTEM_TIME AS OF b.seen AS s ON s.`key` = b.auction % 10000
-- In DuckDB
SELECT auction, bidder, price, dateTime, 'row ' || (auction % 10000) AS value FROM bid WHERE auction % 10000 < 2000

-- q15: each day's bids, bidders and auctions, by price
SELECT DATE_FORMAT(`dateTime`, 'yyyy-MM-dd') AS on_day,
  COUNT(*) AS bids, COUNT(*) FILTER (WHERE low) AS b1, COUNT(*) FILTER (WHERE middle) AS b2, COUNT(*) FILTER (WHERE high) AS b3,
  COUNT(DISTINCT bidder) AS bidders, COUNT(DISTINCT bidder) FILTER (WHERE low) AS p1,
  COUNT(DISTINCT bidder) FILTER (WHERE middle) AS p2, COUNT(DISTINCT bidder) FILTER (WHERE high) AS p3,
  COUNT(DISTINCT auction) AS auctions, COUNT(DISTINCT auction) FILTER (WHERE low) AS a1,
  COUNT(DISTINCT auction) FILTER (WHERE middle) AS a2, COUNT(DISTINCT auction) FILTER (WHERE high) AS a3
FROM (SELECT *, price < 10000 AS low, price >= 10000 AND price < 1000000 AS middle, price >= 1000000 AS high FROM bid) b
GROUP BY DATE_FORMAT(`dateTime`, 'yyyy-MM-dd')

-- q16: the same for each channel
SELECT channel, DATE_FORMAT(`dateTime`, 'yyyy-MM-dd') AS on_day, MAX(DATE_FORMAT(`dateTime`, 'HH:mm')) AS last_minute,
  COUNT(*) AS bids, COUNT(*) FILTER (WHERE low) AS b1, COUNT(*) FILTER (WHERE middle) AS b2, COUNT(*) FILTER (WHERE high) AS b3,
  COUNT(DISTINCT bidder) AS bidders, COUNT(DISTINCT bidder) FILTER (WHERE low) AS p1,
  COUNT(DISTINCT bidder) FILTER (WHERE middle) AS p2, COUNT(DISTINCT bidder) FILTER (WHERE high) AS p3,
  COUNT(DISTINCT auction) AS auctions, COUNT(DISTINCT auction) FILTER (WHERE low) AS a1,
  COUNT(DISTINCT auction) FILTER (WHERE middle) AS a2, COUNT(DISTINCT auction) FILTER (WHERE high) AS a3
FROM (SELECT *, price < 10000 AS low, price >= 10000 AND price < 1000000 AS middle, price >= 1000000 AS high FROM bid) b
GROUP BY channel, DATE_FORMAT(`dateTime`, 'yyyy-MM-dd')

-- q17: each auction's prices for each day
SELECT auction, DATE_FORMAT(`dateTime`, 'yyyy-MM-dd') AS on_day, COUNT(*) AS bids, COUNT(*) FILTER (WHERE price < 10000) AS b1,
  COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS b2, COUNT(*) FILTER (WHERE price >= 1000000) AS b3,
  MIN(price) AS lowest, MAX(price) AS highest, AVG(price) AS mean, SUM(price) AS total
FROM bid GROUP BY auction, DATE_FORMAT(`dateTime`, 'yyyy-MM-dd')
-- In DuckDB
SELECT auction, strftime(dateTime, '%Y-%m-%d') AS on_day, COUNT(*) AS bids, COUNT(*) FILTER (price < 10000) AS b1,
  COUNT(*) FILTER (price BETWEEN 10000 AND 999999) AS b2, COUNT(*) FILTER (price > 999999) AS b3,
  MIN(price) AS lowest, MAX(price) AS highest, SUM(price) // COUNT(*) AS mean, SUM(price) AS total FROM bid GROUP BY ALL

-- q18: each bidder's last bid for each auction
SELECT auction, bidder, price, channel, url, `dateTime`, extra
FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY auction, bidder ORDER BY `dateTime` DESC) AS age FROM bid) b WHERE age = 1

-- q19: the ten highest bids for each auction
SELECT auction, bidder, price, channel, url, `dateTime`, extra, place
FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC) AS place FROM bid) b WHERE place <= 10

-- q20: the bids in one category, with their auctions
SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.`dateTime` AS placed, b.extra, a.itemName, a.description, a.initialBid,
  a.reserve, a.`dateTime` AS opened, a.expires, a.seller, a.category, a.extra AS about
FROM bid b JOIN auction a ON a.id = b.auction AND a.category = 10

-- q21: the number of each bid's channel
SELECT * FROM (
  SELECT auction, bidder, price, channel,
    CASE LOWER(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
      ELSE REGEXP_EXTRACT(url, '(&|^)channel_id=([^&]*)', 2) END AS channel_id FROM bid) b
WHERE channel_id <> ''

-- q22: the folders of each bid's address
SELECT auction, bidder, price, channel,
  SPLIT_INDEX(url, '/', 3) AS outermost, SPLIT_INDEX(url, '/', 4) AS middle, SPLIT_INDEX(url, '/', 5) AS innermost FROM bid

-- q23: each bid with its bidder, and each auction that the bidder sells
SELECT b.bidder, b.price, b.channel, b.url, b.extra, p.id, p.name, p.emailAddress, p.creditCard, p.city, p.state, p.extra AS of_person,
  a.itemName, a.description, a.initialBid, a.reserve, a.`dateTime`, a.expires, a.seller, a.category, a.extra AS of_auction
FROM bid b JOIN person p ON b.bidder = p.id JOIN auction a ON b.bidder = a.seller
